//! An entry of `enhancers`, and the version that it amounts to.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use joulebook_common::secret::Secret;
use joulebook_common::yaml::{self, Section};
use serde_json::{Map, Value};

use super::{Call, Enhancer, case, command, ear, key_value, python, wckey};
use crate::accounting::Millis;
use crate::digest::sha256;

type ReadKind = fn(&mut Section) -> yaml::Result<Recipe>;

const KINDS: &[(&str, ReadKind)] = &[
    ("case", case::read),
    ("key_value", key_value::read),
    ("wckey", wckey::read),
    ("ear_eacct", ear::eacct::read),
    ("ear_database", ear::database::read),
    ("command", command::read),
    ("python", python::read),
];

/// The keys of an entry that decide its results.
const SETTINGS: [&str; 5] = ["path", "class", "args", "params", "secrets"];

/// A parameter is secret if its name, in lower case, ends in one of these. So is all beneath it.
const SECRET_NAMES: [&str; 10] = [
    "password",
    "passwd",
    "secret",
    "secrets",
    "token",
    "credentials",
    "apikey",
    "api_key",
    "access_key",
    "private_key",
];
const HIDDEN: &str = "<secret>";

/// Makes an enhancer from the files that are there at the time.
#[derive(Clone)]
pub struct Recipe(Arc<dyn Fn() -> Result<Box<dyn Enhancer>> + Send + Sync>);

impl Recipe {
    pub fn new<E: Enhancer + 'static>(
        make: impl Fn() -> Result<E> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move || Ok(Box::new(make()?))))
    }

    pub fn built_in(enhancer: impl Enhancer + Clone + Sync + 'static) -> Self {
        Self::new(move || Ok(enhancer.clone()))
    }
}

#[derive(Clone)]
pub struct Definition {
    pub id: String,
    pub kind: &'static str,
    /// JSON, without secrets.
    pub settings: String,
    secrets: Vec<Secret>,
    recipe: Recipe,
}

/// One form of an enhancer's code and settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub enhancer: String,
    pub digest: String,
    pub kind: String,
    pub declared: Option<String>,
    pub settings: String,
    pub code: String,
}

impl Definition {
    pub fn read(id: String, entry: &mut Section) -> yaml::Result<Self> {
        let kinds: Vec<_> = KINDS.iter().map(|&kind| (kind.0, kind)).collect();
        let (kind, read) = entry.required("enhancer")?.choice(&kinds)?;
        let recipe = read(entry)?;
        entry.refuse_unknown()?;
        let mut settings = Map::new();
        for key in SETTINGS {
            settings.extend(entry.get(key)?.map(|value| (key.to_owned(), value)));
        }
        let (mut settings, mut secrets) = (Value::Object(settings), Vec::new());
        take_secrets(&mut settings, false, &mut secrets);
        // The longest first, in case one holds another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose().len()));
        Ok(Self { id, kind, settings: settings.to_string(), secrets, recipe })
    }

    /// Reads its code, and runs nothing yet.
    pub fn open(&self) -> Result<Box<dyn Enhancer>> {
        (self.recipe.0)()
    }

    /// Tries it, and says in one line what was found.
    pub fn check(&self, now: Millis) -> Result<String> {
        let outcome = self.open()?.check(&mut Call { now, log: Vec::new() });
        outcome.map_err(|error| anyhow!(self.hide_secrets(&format!("{error:#}"))))
    }

    pub fn version(&self, enhancer: &dyn Enhancer) -> Version {
        let code = self.hide_secrets(enhancer.code());
        let whole = [self.kind, &self.settings, &code].join("\0");
        Version {
            enhancer: self.id.clone(),
            digest: sha256(whole.as_bytes()).unwrap_or_default(),
            kind: self.kind.to_owned(),
            declared: enhancer.declared_version().map(str::to_owned),
            settings: self.settings.clone(),
            code,
        }
    }

    /// For all that an enhancer says: its errors and logs may quote its parameters.
    pub fn hide_secrets(&self, text: &str) -> String {
        let secrets = self.secrets.iter();
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret.expose(), HIDDEN))
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({}) {}", self.id, self.kind, self.settings)
    }
}

/// What a site's own code is given: its `params`, and its `secrets` among them.
pub fn read_params(entry: &mut Section) -> yaml::Result<Value> {
    let mut params = Map::new();
    for key in ["params", "secrets"] {
        params.extend(entry.get::<Map<String, Value>>(key)?.unwrap_or_default());
    }
    Ok(params.into())
}

pub fn names_a_secret(key: &str) -> bool {
    let key = key.to_lowercase().replace('-', "_");
    SECRET_NAMES.iter().any(|end| key.ends_with(end))
}

fn take_secrets(value: &mut Value, is_secret: bool, secrets: &mut Vec<Secret>) {
    match value {
        Value::Object(entries) => {
            for (name, value) in entries {
                take_secrets(value, is_secret || names_a_secret(name), secrets);
            }
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| take_secrets(item, is_secret, secrets));
        }
        Value::String(text) if is_secret && !text.is_empty() => {
            let quoted = Value::from(text.as_str()).to_string();
            secrets.push(quoted[1..quoted.len() - 1].into());
            secrets.push(std::mem::replace(text, HIDDEN.to_owned()).into());
        }
        _ => {}
    }
}
