//! The `extra_config` of an OpenStack cluster.

use joulebook_common::web_client::{Credential, WebClientConfig, WebUrl};
use joulebook_common::yaml::{Node, Result, Section};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) compute: WebUrl,
    pub(super) identity: WebUrl,
    pub(super) web: WebClientConfig,
    pub(super) login: Login,
    /// The name or id of the domain whose users and projects go by their bare names.
    pub(super) default_domain: String,
    /// The PCI aliases that are GPUs; `None` goes by their names.
    pub(super) gpu_aliases: Option<Vec<String>>,
    /// The names that pass to their next holder, with their past.
    pub(super) inherited_names: Vec<String>,
    pub unix_users: bool,
}

/// Keystone's `auth` object, with its secret kept apart.
#[derive(Clone, Debug)]
pub(super) enum Login {
    Password { user: Value, password: Credential, scope: Option<Value> },
    ApplicationCredential { which: Value, secret: Credential },
}

impl Settings {
    pub fn read(extra: &mut Section, web: WebClientConfig) -> Result<Self> {
        let (compute, identity) = extra.required("api_service_endpoints")?.section(|urls| {
            Ok((urls.required("compute")?.parse()?, urls.required("identity")?.parse()?))
        })?;
        Ok(Self {
            compute,
            identity,
            web,
            login: extra.required("auth")?.section(Login::read)?,
            default_domain: extra.get("default_domain")?.unwrap_or_else(|| "default".to_owned()),
            gpu_aliases: extra.get("gpu_aliases")?,
            inherited_names: extra.get("inherited_names")?.unwrap_or_default(),
            unix_users: extra.get("unix_users")?.unwrap_or(false),
        })
    }
}

impl Login {
    /// The keys of `identity` may also stand directly under `auth`.
    fn read(auth: &mut Section) -> Result<Self> {
        let scope = auth.optional("scope", read_scope)?;
        match auth.node("identity") {
            Some(identity) => identity.section(|identity| Self::read_identity(identity, scope)),
            None => Self::read_identity(auth, scope),
        }
    }

    fn read_identity(identity: &mut Section, scope: Option<Value>) -> Result<Self> {
        let methods = identity.required("methods")?;
        let [method] = methods.items() else { return Err(methods.error("give one method")) };
        if method.choice(&[("password", true), ("application_credential", false)])? {
            return identity.required("password")?.section(|password| {
                password.required("user")?.section(|user| {
                    let password = Credential::require(user, "password")?;
                    Ok(Self::Password { user: read_in_domain(user)?, password, scope })
                })
            });
        }
        // It has its own scope, and Keystone refuses it together with another.
        identity.required("application_credential")?.section(|credential| {
            let mut which = read_reference(credential)?;
            let user = credential.optional("user", read_in_domain)?;
            if user.is_none() && !which.contains_key("id") {
                return Err(credential.error("give its `id`, or its `user` beside its `name`"));
            }
            which.extend(user.map(|user| ("user".to_owned(), user)));
            let secret = Credential::require(credential, "secret")?;
            Ok(Self::ApplicationCredential { which: which.into(), secret })
        })
    }
}

fn read_scope(scope: &mut Section) -> Result<Value> {
    let project = scope.optional("project", read_in_domain)?;
    let domain = scope.optional("domain", read_reference)?;
    let system = scope.optional("system", |system| system.required("all")?.to::<bool>())?;
    match (project, domain, system) {
        (Some(project), None, None) => Ok(json!({"project": project})),
        (None, Some(domain), None) => Ok(json!({"domain": domain})),
        (None, None, Some(all)) => Ok(json!({"system": {"all": all}})),
        _ => Err(scope.error("give one of `project`, `domain` and `system`")),
    }
}

/// A user or a project. Keystone refuses a name without a domain.
fn read_in_domain(section: &mut Section) -> Result<Value> {
    let mut reference = read_reference(section)?;
    let domain = section.optional("domain", read_reference)?.map(Value::from);
    if !reference.contains_key("id") {
        reference.insert("domain".to_owned(), domain.unwrap_or_else(|| json!({"id": "default"})));
    }
    Ok(reference.into())
}

fn read_reference(section: &mut Section) -> Result<Map<String, Value>> {
    let mut entry = |key: &str| section.node(key).map(|node: &Node| (key.to_owned(), node));
    let Some((key, node)) = entry("id").or(entry("name")) else {
        return Err(section.error("give its `id` or its `name`"));
    };
    Ok(Map::from_iter([(key, node.text()?.trim().into())]))
}
