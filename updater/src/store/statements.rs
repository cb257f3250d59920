//! Closed months and their statements, which triggers keep from changing, and the charges of runs
//! that retention has deleted.

use anyhow::Result;
use rusqlite::{Connection, Row, params};

use super::{Packed, Select, Writer};
use crate::accounting::Window;
use crate::tariffs::{Account, Currency, Month, Quantity, Sum};

const KEY: &str = "cluster, month, project, item, tariff, rule, currency";

/// What one line sums.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub project: String,
    /// Of the use.
    pub month: Month,
    pub cluster: i64,
    pub account: Account,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Billed {
    pub quantity: Quantity,
    /// In the currency's minor unit.
    pub amount: i64,
}

/// A statement as it was printed when its month was closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Frozen {
    pub json: String,
    pub text: String,
}

/// What is `None` is not asked about.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    pub number: Option<i64>,
    pub site: Option<&'a str>,
    pub month: Option<Month>,
    pub project: Option<&'a str>,
}

/// In the order of their numbers. One is read only if `is_wanted` holds for its site and project.
pub fn each(
    db: &Connection,
    filter: Filter,
    is_wanted: impl Fn(&str, &str) -> Result<bool>,
    mut take: impl FnMut(Frozen) -> Result<()>,
) -> Result<()> {
    db.each(
        "SELECT site, project, json, text FROM statements WHERE number = coalesce(?, number)
         AND site = coalesce(?, site) AND month = coalesce(?, month)
         AND project = coalesce(?, project) ORDER BY number",
        params![filter.number, filter.site, filter.month.map(String::from), filter.project],
        |row| {
            if is_wanted(row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str()?)? {
                take(Frozen { json: row.get(2)?, text: row.get(3)? })?;
            }
            Ok(())
        },
    )
}

/// In order.
pub fn closed_months(db: &Connection, site: &str) -> Result<Vec<(Month, Window)>> {
    let sql = "SELECT month, since, until FROM closed_months WHERE site = ? ORDER BY month";
    let rows: Vec<(String, _, _)> = db.all(sql, [site], |row| row.try_into())?;
    rows.into_iter()
        .map(|(month, start, end)| Ok((month.parse()?, Window { start, end })))
        .collect()
}

/// With their names, and whether or not they are still configured.
pub fn clusters_of(db: &Connection, site: &str) -> Result<Vec<(i64, String)>> {
    let sql = "SELECT id, name FROM clusters JOIN cluster_sites ON cluster = id WHERE site = ?";
    db.all(sql, [site], |row| row.try_into())
}

pub fn last_number(db: &Connection) -> Result<i64> {
    Ok(db.query_row("SELECT coalesce(max(number), 0) FROM statements", [], |row| row.get(0))?)
}

/// Gives every line that a statement has had for a cluster.
pub fn billed(db: &Connection, cluster: i64, mut take: impl FnMut(Key, Billed)) -> Result<()> {
    let sql = format!("SELECT {KEY}, quantity, amount FROM statement_lines WHERE cluster = ?");
    db.each(&sql, [cluster], |row| {
        let Packed(quantity) = row.get(7)?;
        take(key(row)?, Billed { quantity, amount: row.get(8)? });
        Ok(())
    })
}

pub fn expired(db: &Connection, cluster: i64, mut take: impl FnMut(Key, Sum)) -> Result<()> {
    db.each(
        &format!("SELECT {KEY}, sum FROM expired_charges WHERE cluster = ?"),
        [cluster],
        |row| {
            take(key(row)?, row.get::<_, Packed<Sum>>(7)?.0);
            Ok(())
        },
    )
}

fn key(row: &Row) -> Result<Key> {
    let text = |column| anyhow::Ok(row.get_ref(column)?.as_str()?);
    let account = Account {
        item: text(3)?.parse()?,
        tariff: Some(row.get(4)?).filter(|&id: &i64| id >= 0),
        rule: row.get::<_, i64>(5)?.try_into().ok(),
        currency: Currency::new(text(6)?),
    };
    Ok(Key { cluster: row.get(0)?, month: text(1)?.parse()?, project: text(2)?.into(), account })
}

/// In the order of [`KEY`].
fn columns(key: &Key) -> (i64, String, &str, &str, i64, i64, &str) {
    let Account { item, tariff, rule, currency } = &key.account;
    let (tariff, rule) = (tariff.unwrap_or(-1), rule.map_or(-1, i64::from));
    (key.cluster, key.month.into(), &key.project, item.into(), tariff, rule, currency.code())
}

impl Writer<'_> {
    pub fn add_expired_charge(&mut self, key: &Key, mut sum: Sum) -> Result<()> {
        let sql = format!("SELECT sum FROM expired_charges WHERE ({KEY}) = (?,?,?,?,?,?,?)");
        if let Some(Packed(stored)) = self.db.first(&sql, columns(key), |row| row.get(0))? {
            sum.add(stored);
        }
        let (cluster, month, project, item, tariff, rule, currency) = columns(key);
        let values = params![cluster, month, project, item, tariff, rule, currency, Packed(sum)];
        self.execute("REPLACE INTO expired_charges VALUES (?,?,?,?,?,?,?,?)", values)
    }

    pub fn add_statement(
        &mut self,
        number: i64,
        (site, month, project): (&str, Month, &str),
        frozen: &Frozen,
        lines: &[(Key, Billed)],
    ) -> Result<()> {
        for (line, (key, billed)) in (1_u32..).zip(lines) {
            let (cluster, month, project, item, tariff, rule, currency) = columns(key);
            let (quantity, amount) = (Packed(billed.quantity), billed.amount);
            let values = params![
                number, line, cluster, month, project, item, tariff, rule, currency, quantity,
                amount
            ];
            self.execute("INSERT INTO statement_lines VALUES (?,?,?,?,?,?,?,?,?,?,?)", values)?;
        }
        let values = params![number, site, month.to_string(), project, frozen.json, frozen.text];
        self.execute("INSERT INTO statements VALUES (?,?,?,?,?,?)", values)
    }

    /// Call it after the month's statements have been added.
    pub fn close_month(&mut self, site: &str, month: Month, period: Window) -> Result<()> {
        let values = params![site, month.to_string(), period.start, period.end];
        self.execute("INSERT INTO closed_months VALUES (?,?,?,?)", values)
    }
}
