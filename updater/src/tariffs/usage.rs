//! What a run, or its part in a period, comes to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Currency, Item, Quantity, Rate, Schedule, Subject, Sum, Terms, UNIT, Version};
use crate::accounting::{Held, Millijoules, Millis, Resizes, Slot, Window};
use crate::pricing::{Factor, Kind, Status};

/// The factors of a slot that bills use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Headline {
    pue: f64,
    pub grams: Option<Rate>,
    price: Option<(Rate, Currency)>,
    is_provisional: bool,
}

impl Headline {
    /// Enough for a tariff's rates.
    pub fn of_pue(pue: Option<f64>) -> Self {
        Self { pue: pue.unwrap_or(1.0), grams: None, price: None, is_provisional: false }
    }

    pub fn of(factors: &[Factor]) -> Self {
        let first = |kind| factors.iter().find(|factor| factor.kind == kind);
        let price = first(Kind::Price);
        Self {
            pue: first(Kind::Pue).map_or(1.0, |pue| pue.value),
            grams: first(Kind::Carbon).map(|carbon| Rate::new(carbon.value)),
            price: price.map(|price| (Rate::new(price.value), Currency::new(&price.currency))),
            is_provisional: price.is_some_and(|price| price.status != Status::Final),
        }
    }
}

/// What is summed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Account {
    pub item: Item,
    /// The version, and the rule's place in it, where a rule is behind the figure.
    pub tariff: Option<i64>,
    pub rule: Option<u16>,
    pub currency: Currency,
}

impl Account {
    pub fn plain(item: Item) -> Self {
        Self { item, tariff: None, rule: None, currency: Currency::default() }
    }
}

/// All that a run is billed by.
#[derive(Clone, Debug)]
pub struct Usage {
    pub subject: Arc<Subject>,
    /// Up to the last news of a run that goes on.
    pub life: Window,
    pub suspended: Millis,
    /// Unless `resizes` says otherwise.
    pub held: Held,
    pub resizes: Resizes,
    /// Without PUE, in order. Empty where unknown.
    pub slots: Vec<(Slot, Millijoules)>,
    /// The note on its energy, unless meters measured all of it.
    pub unmeasured: Option<Item>,
    pub is_partial: bool,
    /// In place of the slots' own, where CEEMS or a query gave the emissions, and the note on it.
    pub own_intensity: Option<(Rate, Item)>,
    /// An enhancer's `Cost`.
    pub own_charge: Option<(f64, Currency)>,
}

impl Usage {
    /// The time that it counts in. A run of no length has a moment.
    pub fn extent(&self) -> Window {
        Window { end: self.life.end.max(self.life.start + 1), ..self.life }
    }

    /// Gives what the part in `period` comes to. The parts of a run sum exactly to the whole.
    /// `headlines` are those of `slots`.
    pub fn tally(
        &self,
        period: Window,
        schedule: &Schedule,
        headlines: &[Headline],
        mut take: impl FnMut(Account, Sum),
    ) {
        let (mut start, end) =
            (self.extent().start.max(period.start), self.extent().end.min(period.end));
        if start >= end {
            return;
        }
        let mut remarks = Remarks::default();
        while start < end {
            let (until, version) = schedule.piece(start);
            let piece = Window { start, end: until.min(end) };
            remarks.add(self.tally_piece(piece, version, headlines, &mut take));
            start = piece.end;
        }
        for (item, applies) in [
            (Item::Runs, true),
            (Item::NoRule, remarks.no_rule),
            (Item::NoMemory, remarks.no_memory),
            (Item::NoRatedEnergy, remarks.no_rated_energy),
            (Item::NoEnergy, self.slots.is_empty() && !remarks.no_rated_energy),
            (Item::PartialEnergy, !self.slots.is_empty() && self.is_partial),
        ]
        .into_iter()
        .chain(self.unmeasured.map(|item| (item, !self.slots.is_empty())))
        {
            if applies {
                take(Account::plain(item), Sum::of(UNIT));
            }
        }
    }

    fn tally_piece(
        &self,
        piece: Window,
        version: Option<&Version>,
        headlines: &[Headline],
        take: &mut impl FnMut(Account, Sum),
    ) -> Remarks {
        let terms = version.map_or_else(Terms::default, |version| self.subject.terms(version));
        let by_rule = |item, rule| Account {
            item,
            tariff: version.map(|version| version.id),
            rule: Some(rule),
            currency: version.map(|version| version.tariff.currency).unwrap_or_default(),
        };
        let electricity = match terms.electricity {
            Some(rule) => by_rule(Item::Electricity, rule),
            None if version.is_none() && self.own_charge.is_none() => {
                Account::plain(Item::Electricity)
            }
            None => Account::plain(Item::IncludedElectricity),
        };
        let energy = self.tally_energy(piece, electricity, headlines, take);
        if let Some((cost, currency)) = self.own_charge.filter(|_| !terms.is_free) {
            let share = self.share(UNIT as i64, piece).into();
            let account = Account { currency, ..Account::plain(Item::Enhancer) };
            take(account, Sum::of_whole(cost, share));
            return Remarks::default();
        }
        // Schedulers tell how long a run was suspended, and not when.
        let active = (self.life.length() - self.suspended).clamp(0, self.life.length());
        let (mut cpus, mut gpus, mut memory, mut nodes) = (0, 0, Some(0), 0);
        for (part, held) in self.resizes.during(piece, self.held) {
            let time = Quantity::from(self.share(active, part)) * 1000;
            cpus += time / 1000 * Quantity::from(held.millicores());
            gpus += time * Quantity::from(held.gpus);
            nodes += time * Quantity::from(held.nodes);
            let more = held.memory_bytes.map(|bytes| (time * Quantity::from(bytes >> 10)) >> 20);
            memory = memory.zip(more).map(|(so_far, more)| so_far + more);
        }
        let quantities = [Some(cpus), Some(gpus), memory, Some(nodes), energy];
        let mut remarks =
            Remarks { no_rule: version.is_some() && !terms.is_matched, ..Remarks::default() };
        for ((item, term), quantity) in Item::RATED.into_iter().zip(terms.rates).zip(quantities) {
            match (term, quantity) {
                (None, _) | (_, Some(0)) => {}
                (Some((rule, rate)), Some(used)) => take(by_rule(item, rule), Sum::at(rate, used)),
                (Some((_, rate)), None) if rate == Rate::default() => {}
                (_, None) if item == Item::Kwh => remarks.no_rated_energy = true,
                (_, None) => remarks.no_memory = true,
            }
        }
        remarks
    }

    /// Returns the piece's energy with PUE. A slot counts where the run's time in it begins.
    fn tally_energy(
        &self,
        piece: Window,
        electricity: Account,
        headlines: &[Headline],
        take: &mut impl FnMut(Account, Sum),
    ) -> Option<Quantity> {
        if self.slots.is_empty() {
            return None;
        }
        let extent = self.extent();
        let before = |time| {
            let moment = |slot: Slot| slot.start().clamp(extent.start, extent.end - 1);
            self.slots.partition_point(|&(slot, _)| moment(slot) < time)
        };
        let (mut energy, mut cost) = (Sum::default(), None::<(Currency, Sum)>);
        let [mut unpriced, mut without_intensity, mut provisional] = [0; 3];
        let own = before(piece.start)..before(piece.end);
        for (&(_, it_energy), headline) in self.slots[own.clone()].iter().zip(&headlines[own]) {
            let used = (it_energy as f64 * headline.pue + 0.5) as Millijoules;
            let used = Quantity::from(used);
            let grams = self.own_intensity.map(|(grams, _)| grams).or(headline.grams);
            energy.add(Sum::at(grams.unwrap_or_default(), used));
            without_intensity += if grams.is_none() { used } else { 0 };
            provisional += if headline.is_provisional { used } else { 0 };
            let Some((price, currency)) = headline.price else {
                unpriced += used;
                continue;
            };
            if let Some((currency, sum)) = cost.take_if(|(so_far, _)| *so_far != currency) {
                take(Account { currency, ..electricity }, sum);
            }
            cost.get_or_insert((currency, Sum::default())).1.add(Sum::at(price, used));
        }
        if let Some((currency, sum)) = cost {
            take(Account { currency, ..electricity }, sum);
        }
        take(Account::plain(Item::Energy), energy);
        for (item, quantity) in [
            (Item::NoPrice, if electricity.item == Item::Electricity { unpriced } else { 0 }),
            (Item::NoIntensity, without_intensity),
            (Item::ProvisionalPrice, provisional),
        ]
        .into_iter()
        .chain(self.own_intensity.map(|(_, item)| (item, energy.quantity)))
        {
            if quantity != 0 {
                take(Account::plain(item), Sum::of(quantity));
            }
        }
        Some(energy.quantity)
    }

    /// The part of something that is spread evenly over the run.
    fn share(&self, whole: i64, piece: Window) -> i64 {
        self.extent().part_since(whole, piece.start) - self.extent().part_since(whole, piece.end)
    }
}

#[derive(Clone, Copy, Default)]
struct Remarks {
    no_rule: bool,
    no_memory: bool,
    no_rated_energy: bool,
}

impl Remarks {
    fn add(&mut self, other: Self) {
        self.no_rule |= other.no_rule;
        self.no_memory |= other.no_memory;
        self.no_rated_energy |= other.no_rated_energy;
    }
}
