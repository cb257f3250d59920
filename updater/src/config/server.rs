//! The section `server`, also called `ceems_api_server`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::HeaderName;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::web_client::WebClientConfig;
use joulebook_common::yaml::{Node, Result, Section};

use super::read_duration;

#[derive(Clone, Debug)]
pub struct Data {
    /// The folder of the database.
    pub path: PathBuf,
    pub update_interval: Duration,
    /// The length of a slice when catching up.
    pub max_update_interval: Duration,
    /// Where an empty database starts. `None` is the start of today.
    pub update_from: Option<Timestamp>,
    pub time_zone: TimeZone,
    /// `None` keeps everything.
    pub retention_period: Option<Duration>,
    pub backup: Option<Backup>,
}

#[derive(Clone, Debug)]
pub struct Backup {
    pub path: PathBuf,
    pub interval: Duration,
    /// How many backups stay.
    pub keep: usize,
}

impl Data {
    pub fn database(&self) -> PathBuf {
        self.path.join("joulebook.db")
    }

    /// Where a cluster that has no cursor yet starts.
    pub fn first_moment(&self, now: Timestamp) -> Timestamp {
        let today = || now.to_zoned_datetime(self.time_zone.clone()).start_of_day();
        self.update_from.unwrap_or_else(|| today().map_or(now, |start| start.timestamp()))
    }

    pub(super) fn read(section: &mut Section) -> Result<Self> {
        let time_zone = read_time_zone(section)?.unwrap_or_else(TimeZone::system);
        let update_from = section.node("update_from").map(|node| read_moment(node, &time_zone));
        let interval =
            read_duration(section, "backup_interval")?.unwrap_or(Duration::from_hours(24));
        let keep = section.get("backup_keep")?.map_or(7, std::num::NonZeroUsize::get);
        Ok(Self {
            path: section.path("path")?.unwrap_or_else(|| section.folder().join("data")),
            update_interval: read_duration(section, "update_interval")?
                .unwrap_or(Duration::from_mins(15)),
            max_update_interval: read_duration(section, "max_update_interval")?
                .unwrap_or(Duration::from_hours(6)),
            update_from: update_from.transpose()?.flatten(),
            time_zone,
            retention_period: read_retention(section)?,
            backup: section.path("backup_path")?.map(|path| Backup { path, interval, keep }),
        })
    }
}

/// People write `6m` for six months, and what is deleted by that stays deleted.
fn read_retention(section: &mut Section) -> Result<Option<Duration>> {
    let period = read_duration(section, "retention_period")?;
    match section.node("retention_period") {
        Some(node) if period.is_some() && may_mean_months(node.text()?) => {
            Err(node.error("`m` is minutes, not months: write days, such as 180d"))
        }
        _ => Ok(period),
    }
}

/// `6m` and `1y6m` may; `1h30m` does not.
fn may_mean_months(text: &str) -> bool {
    text.trim().ends_with('m') && !text.contains('h')
}

pub(crate) fn read_time_zone(section: &mut Section) -> Result<Option<TimeZone>> {
    let Some(node) = section.node("time_zone") else { return Ok(None) };
    match node.text()?.trim() {
        name if name.eq_ignore_ascii_case("local") => Ok(Some(TimeZone::system())),
        name => TimeZone::get(name).map(Some).map_err(|_| {
            node.error(format!(
                "this machine knows no time zone {name:?}: expected a name such as Europe/Paris"
            ))
        }),
    }
}

/// `None` is `today`.
pub(super) fn read_moment(node: &Node, zone: &TimeZone) -> Result<Option<Timestamp>> {
    let text = node.text()?.trim();
    if text.eq_ignore_ascii_case("today") {
        return Ok(None);
    }
    match crate::moment::parse_fixed(text, zone) {
        None => {
            Err(node.error("expected `today`, or a date such as 2026-01-31 or 2026-01-31T08:00"))
        }
        moment => Ok(moment),
    }
}

#[derive(Clone, Debug)]
pub struct Admin {
    pub users: Vec<String>,
    pub grafana: Option<Grafana>,
}

/// A Grafana whose teams' members are admins.
#[derive(Clone, Debug)]
pub struct Grafana {
    pub web: WebClientConfig,
    pub teams_ids: Vec<String>,
}

impl Admin {
    pub(super) fn read(section: &mut Section) -> Result<Self> {
        let grafana = section.section("grafana", |grafana| {
            let teams_ids: Vec<String> = grafana.get("teams_ids")?.unwrap_or_default();
            if teams_ids.is_empty() {
                return WebClientConfig::read(grafana).map(|_| None);
            }
            Ok(Some(Grafana { web: WebClientConfig::read_with_url(grafana)?, teams_ids }))
        })?;
        Ok(Self { users: section.get("users")?.unwrap_or_default(), grafana })
    }
}

/// The section `web`.
#[derive(Clone, Debug)]
pub struct Api {
    /// The longest period that one request may ask for.
    pub max_query: Option<Duration>,
    /// Requests a minute from one address.
    pub requests_limit: Option<u32>,
    /// Empty, or with a slash at its start and none at its end.
    pub route_prefix: String,
    /// Where a caller that has logged in names its user. Never empty.
    pub user_headers: Vec<HeaderName>,
    pub socket: Socket,
    /// munged's socket, where it is not the usual one.
    pub munge_socket: Option<PathBuf>,
    pub accepts_munge: bool,
    pub cors_origin: Option<regex::Regex>,
    /// gzip's level.
    pub compression: Option<u32>,
    /// With no slash at its end.
    pub external_url: Option<String>,
    /// A line at the top of every page.
    pub notice: Option<String>,
}

/// The Unix socket for this machine's users.
#[derive(Clone, Debug, PartialEq)]
pub enum Socket {
    Usual,
    At(PathBuf),
    None,
}

impl Socket {
    pub const USUAL: &str = "/run/joulebook/joulebook.sock";

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Usual => Some(Path::new(Self::USUAL)),
            Self::At(path) => Some(path),
            Self::None => None,
        }
    }
}

impl Api {
    pub(super) fn read(section: &mut Section) -> Result<Self> {
        // These keys tell CEEMS's load balancer how to reach the API.
        WebClientConfig::read(section)?;
        let prefix: String = section.get("route_prefix")?.unwrap_or_default();
        let socket = match section.node("socket") {
            None => Socket::Usual,
            Some(node) if node.text()?.trim().eq_ignore_ascii_case("none") => Socket::None,
            Some(node) => Socket::At(node.path()?),
        };
        Ok(Self {
            max_query: read_duration(section, "max_query")?,
            requests_limit: section.get("requests_limit")?.filter(|&limit| limit > 0),
            route_prefix: Self::tidy_prefix(&prefix),
            user_headers: vec![HeaderName::from_static("x-grafana-user")],
            socket,
            munge_socket: section.path("munge_socket")?,
            accepts_munge: section.get("munge")?.unwrap_or(true),
            cors_origin: None,
            compression: None,
            external_url: None,
            notice: section.get("notice")?.filter(|text: &String| !text.trim().is_empty()),
        })
    }

    pub fn tidy_prefix(prefix: &str) -> String {
        prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
    }
}
