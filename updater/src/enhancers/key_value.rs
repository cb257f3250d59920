//! `key_value`: makes a custom column of each pair in a list such as `app=namd,nproc=128`.

use anyhow::Result;
use joulebook_common::yaml::{self, Section};

use super::definition::Recipe;
use super::text::Text;
use super::{Call, Enhancer, Field, Job};

#[derive(Clone)]
struct KeyValue {
    field: Text,
    separator: String,
    assignment: String,
    /// Empty for all.
    keys: Vec<String>,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    entry.section("params", |params| {
        Ok(Recipe::built_in(KeyValue {
            field: Text::read(params, Field::Comment)?,
            separator: params.get("separator")?.unwrap_or_else(|| ",".into()),
            assignment: params.get("assignment")?.unwrap_or_else(|| "=".into()),
            keys: params.get("keys")?.unwrap_or_default(),
        }))
    })
}

impl Enhancer for KeyValue {
    fn enhance(&mut self, jobs: &mut [Job], _: &mut Call) -> Result<()> {
        for job in jobs {
            let list = self.field.of(job).to_owned();
            let pairs = list.split(&self.separator);
            for (key, value) in pairs.filter_map(|pair| pair.split_once(&self.assignment)) {
                let key = key.trim();
                let is_wanted = self.keys.is_empty() || self.keys.iter().any(|own| own == key);
                // Users write these lists, so they replace nothing that the site has set.
                if is_wanted && !key.is_empty() && !job.enhanced.custom.contains_key(key) {
                    job.set_custom(key, value.trim());
                }
            }
        }
        Ok(())
    }

    fn check(&mut self, _: &mut Call) -> Result<String> {
        Ok(format!("splits the pairs in {}", self.field.name()))
    }
}
