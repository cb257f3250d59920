//! The `extra_config` of a Kubernetes cluster.

use std::path::PathBuf;

use joulebook_common::web_client::WebClientConfig;
use joulebook_common::yaml::{Result, Section};

#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) web: WebClientConfig,
    pub(super) kubeconfig_file: Option<PathBuf>,
    pub(super) ns_users_list_file: Option<PathBuf>,
    pub(super) resources: Resources,
    pub(super) username_annotations: Vec<String>,
    pub(super) project_annotations: Vec<String>,
    /// Whether an admission webhook keeps pods' authors from setting those annotations.
    pub(super) trust_annotations: bool,
    /// The names that pass to their next holder, with their past.
    pub(super) inherited_names: Vec<String>,
    pub unix_users: bool,
}

/// What counts as a pod's allocation.
#[derive(Clone, Debug)]
pub(super) struct Resources {
    pub gpu_names: Vec<String>,
    pub by_requests: bool,
}

impl Default for Resources {
    fn default() -> Self {
        Self { gpu_names: vec!["nvidia.com/gpu".into(), "amd.com/gpu".into()], by_requests: false }
    }
}

impl Settings {
    pub fn read(extra: &mut Section, web: WebClientConfig) -> Result<Self> {
        let basis = extra.node("allocation");
        let by_requests = basis.map(|node| node.choice(&[("limits", false), ("requests", true)]));
        let resources = Resources {
            gpu_names: extra.get("gpu_resource_names")?.unwrap_or(Resources::default().gpu_names),
            by_requests: by_requests.transpose()?.unwrap_or(false),
        };
        let username_annotations = extra.get("username_annotations")?;
        Ok(Self {
            web,
            kubeconfig_file: extra.path("kubeconfig_file")?,
            ns_users_list_file: extra.path("ns_users_list_file")?,
            resources,
            username_annotations: username_annotations
                .unwrap_or_else(|| vec!["ceems.io/created-by".to_owned()]),
            project_annotations: extra.get("project_annotations")?.unwrap_or_default(),
            trust_annotations: extra.get("trust_annotations")?.unwrap_or(false),
            inherited_names: extra.get("inherited_names")?.unwrap_or_default(),
            unix_users: extra.get("unix_users")?.unwrap_or(false),
        })
    }
}
