//! CEEMS's maps of figures, such as `"total_cpu_energy_usage_kwh": {"total": 1.5}`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::IntoEnumIterator;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::sampling::Field;

/// Numbers by sub-name, such as `total`.
pub type MetricMap = BTreeMap<String, f64>;

type Name = Cow<'static, str>;

/// Each figure with its field and sub-name. One list is far cheaper to build than maps of maps.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Vec<(Name, Name, f64)>);

impl Metrics {
    /// For as many as a run usually has.
    pub(super) fn with_room() -> Self {
        Self(Vec::with_capacity(16))
    }

    pub fn get(&self, field: &str, name: &str) -> Option<f64> {
        self.iter().find(|of| of.0 == field && of.1 == name).map(|of| of.2)
    }

    pub fn has(&self, field: &str) -> bool {
        self.of(field).next().is_some()
    }

    /// One field's figures, by sub-name.
    pub fn of(&self, field: &str) -> impl Iterator<Item = (&str, f64)> {
        self.iter().filter(move |of| of.0 == field).map(|(_, name, value)| (name, value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, f64)> {
        self.0.iter().map(|(field, name, value)| (&**field, &**name, *value))
    }

    /// It must not have this figure yet. What is no number is left out.
    pub(super) fn add(&mut self, field: impl Into<Name>, name: impl Into<Name>, value: f64) {
        if value.is_finite() {
            self.0.push((field.into(), name.into(), value));
        }
    }

    pub(super) fn replace(
        &mut self,
        field: &'static str,
        all: impl Iterator<Item = (String, f64)>,
    ) {
        self.0.retain(|of| of.0 != field);
        all.for_each(|(name, value)| self.add(field, name, value));
    }
}

impl Serialize for Metrics {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        struct OfField<'a>(&'a [(&'a str, &'a str, f64)]);

        impl Serialize for OfField<'_> {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_map(self.0.iter().map(|(_, name, value)| (name, value)))
            }
        }

        let mut all = Vec::from_iter(self.iter());
        all.sort_unstable_by_key(|&(field, name, _)| (field, name));
        out.collect_map(all.chunk_by(|a, b| a.0 == b.0).map(|own| (own[0].0, OfField(own))))
    }
}

/// It is offered every field that is not the unit's own, and takes CEEMS's maps.
impl<'de> Deserialize<'de> for Metrics {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Metrics {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a unit")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_key::<String>()? {
            if ["total_", "avg_", "min_", "max_"].iter().any(|kind| field.starts_with(kind)) {
                for (name, value) in fields.next_value::<MetricMap>()? {
                    self.add(field.clone(), name, value);
                }
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

impl ToSchema for Metrics {}

impl PartialSchema for Metrics {
    fn schema() -> RefOr<Schema> {
        let names = Field::iter().map(Field::name).chain(["total_time_seconds", "total_cost"]);
        names.fold(ObjectBuilder::new(), |all, name| all.property(name, MetricMap::schema())).into()
    }
}
