//! `case`: puts a field into upper or lower case.

use anyhow::Result;
use joulebook_common::yaml::{self, Section};

use super::definition::Recipe;
use super::text::Text;
use super::{Call, Enhancer, Field, Job};

type Convert = fn(&str) -> String;

const CASES: [(&str, Convert); 2] = [("upper", str::to_uppercase), ("lower", str::to_lowercase)];

#[derive(Clone)]
struct Case {
    field: Text,
    convert: Convert,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    entry.section("params", |params| {
        let field = Text::read(params, Field::User)?;
        let convert = params.node("to").map_or(Ok(CASES[0].1), |node| node.choice(&CASES))?;
        Ok(Recipe::built_in(Case { field, convert }))
    })
}

impl Enhancer for Case {
    fn enhance(&mut self, jobs: &mut [Job], _: &mut Call) -> Result<()> {
        for job in jobs {
            let text = self.field.of(job);
            if !text.is_empty() {
                self.field.set(job, (self.convert)(text));
            }
        }
        Ok(())
    }

    fn check(&mut self, _: &mut Call) -> Result<String> {
        Ok(format!("changes the case of {}", self.field.name()))
    }
}
