//! `joulebook open`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use url::Url;

use crate::client::ClientFlags;
use crate::pages::{LINKS, Link};
use crate::text::format::harmless;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    client: ClientFlags,
    /// Lead to this job's page, and not to the list of your jobs
    job: Option<String>,
    /// Only this cluster's job of that id
    #[arg(long, value_name = "ID", requires = "job")]
    cluster: Option<String>,
    /// Sign in as this user. Only for root and the server's user, on its socket
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

pub fn run(flags: &Flags) -> Result<()> {
    let client = flags.client.connect_to_server()?;
    let query = [
        ("job", flags.job.clone()),
        ("cluster", flags.cluster.clone().or(client.cluster().map(Into::into))),
        ("user", flags.user.clone()),
        ("server", client.url()),
    ];
    let query = Vec::from_iter(query.into_iter().filter_map(|(name, value)| Some((name, value?))));
    let link: Link = client.post(LINKS, &query)?.pop().context("the server gave no link")?;
    let url = Url::parse(&link.url).context("the server gave no link")?;
    writeln!(io::stdout(), "{url}")?;

    let (mut hints, minutes) = (io::stderr(), link.valid_for_seconds / 60);
    let user = harmless(&link.user);
    writeln!(hints, "This link signs you in as {user}. It works once, within {minutes} minutes.")?;
    if let Some(port) =
        url.port().filter(|_| url.domain().is_some_and(|it| it.ends_with(".localhost")))
    {
        writeln!(
            hints,
            "From another machine, first run: ssh -L {port}:localhost:{port} THIS_HOST"
        )?;
    }
    Ok(())
}
