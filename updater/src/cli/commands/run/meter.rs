//! Who measures the command: the node's exporter if it runs, else a ledger in this process.

use std::process;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use joulebook_exporter::local_socket::SocketFlag;
use joulebook_exporter::node::{Node, Receipt, SharedNode};
use joulebook_exporter::units::local::Refusal;

pub(super) enum Meter<'a> {
    Exporter { socket: &'a SocketFlag, job_id: String },
    Own { node: Result<SharedNode>, inside_another_job: bool },
}

impl<'a> Meter<'a> {
    pub fn begin(socket: &'a SocketFlag) -> Self {
        match socket.begin() {
            Ok(Ok(job_id)) => Self::Exporter { socket, job_id },
            refused => {
                let inside_another_job = matches!(refused, Ok(Err(Refusal::InsideAnotherJob)));
                Self::Own {
                    node: own_node().context("cannot measure the command"),
                    inside_another_job,
                }
            }
        }
    }

    pub fn job_id(&self) -> String {
        match self {
            Self::Exporter { job_id, .. } => job_id.clone(),
            Self::Own { .. } => process::id().to_string(),
        }
    }

    /// Otherwise the books have its energy already, under the job around it.
    pub fn is_a_job_of_its_own(&self) -> bool {
        !matches!(self, Self::Own { inside_another_job: true, .. })
    }

    /// Takes a reading if one is due, and returns the time until the next.
    pub fn attend(&mut self) -> Option<Duration> {
        match self {
            Self::Own { node: Ok(node), .. } => Some(node.lock().attend()),
            _ => None,
        }
    }

    pub fn end(self, memory_peak: u64) -> Result<Receipt> {
        let node = match self {
            Self::Own { node, .. } => node?,
            Self::Exporter { socket, job_id } => {
                let receipt = socket.end(memory_peak).ok().flatten();
                return receipt.with_context(|| format!("the exporter went away; `joulebook jobs` will show what it had counted of job {job_id}"));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let uid = rustix::process::geteuid().as_raw();
        let receipt = runtime.block_on(node.end_local(process::id() as i32, uid, memory_peak));
        receipt.context("lost sight of the command")
    }
}

fn own_node() -> Result<SharedNode> {
    let mut node = Node::standalone()?;
    node.start();
    let uid = rustix::process::geteuid().as_raw();
    node.begin_local(process::id() as i32, uid)
        .map_err(|_| anyhow!("/proc does not show this process"))?;
    Ok(SharedNode::new(node))
}
