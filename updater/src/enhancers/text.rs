//! The column that a built-in enhancer works on.

use joulebook_common::yaml::{Result, Section};
use strum::VariantArray;

use super::{CUSTOM_PREFIX, Field, Job};

#[derive(Clone, Debug)]
pub enum Text {
    Field(Field),
    Custom(String),
}

impl Text {
    /// Reads the parameter `field`.
    pub fn read(params: &mut Section, default: Field) -> Result<Self> {
        let Some(node) = params.node("field") else { return Ok(Self::Field(default)) };
        if let Some(name) = node.text()?.trim().strip_prefix(CUSTOM_PREFIX) {
            return Ok(Self::Custom(name.to_owned()));
        }
        let fields: Vec<_> = Field::VARIANTS.iter().map(|&field| (field.name(), field)).collect();
        node.choice(&fields).map(Self::Field)
    }

    /// Empty where the job has no such text.
    pub fn of<'a>(&self, job: &'a Job) -> &'a str {
        match self {
            Self::Field(field) => job.field(*field),
            Self::Custom(name) => {
                job.enhanced.custom.get(name).and_then(|value| value.as_str()).unwrap_or_default()
            }
        }
    }

    pub fn set(&self, job: &mut Job, text: String) {
        match self {
            Self::Field(field) => job.set_field(*field, text),
            Self::Custom(name) => job.set_custom(name, text),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Field(field) => field.name().to_owned(),
            Self::Custom(name) => format!("{CUSTOM_PREFIX}{name}"),
        }
    }
}
