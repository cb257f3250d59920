//! `wckey`: splits `project:software` into `Cust_Project` and `Cust_Software`.

use anyhow::Result;
use joulebook_common::yaml::{self, Section};

use super::definition::Recipe;
use super::text::Text;
use super::{Call, Enhancer, Field, Job};

#[derive(Clone)]
struct WcKey {
    field: Text,
    separator: String,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    entry.section("params", |params| {
        Ok(Recipe::built_in(WcKey {
            field: Text::read(params, Field::WcKey)?,
            separator: params.get("separator")?.unwrap_or_else(|| ":".into()),
        }))
    })
}

impl Enhancer for WcKey {
    fn enhance(&mut self, jobs: &mut [Job], _: &mut Call) -> Result<()> {
        for job in jobs {
            // Slurm marks a user's default key with a star.
            let key = self.field.of(job).trim_start_matches('*').to_owned();
            if let Some((project, software)) = key.split_once(&self.separator) {
                job.set_custom("Project", project.trim());
                job.set_custom("Software", software.trim());
            }
        }
        Ok(())
    }

    fn check(&mut self, _: &mut Call) -> Result<String> {
        Ok(format!("splits {} into Cust_Project and Cust_Software", self.field.name()))
    }
}
