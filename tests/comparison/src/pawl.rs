//! Three Pawl nodes, measured by `pawl bench`, whose index has three shards.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::load::Round;
use crate::server::{self, Server};

pub struct Pawl {
    program: PathBuf,
    /// What `pawl dev` has printed: a line with the URL and the process id of each node.
    announcement: String,
    _server: Server,
    _directory: TempDir,
}

impl Pawl {
    pub async fn start(program: &Path) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let log = directory.path().join("log");
        let mut command = Command::new(program);
        command.args(["dev", "--port", &server::free_port()?.to_string(), "--data"]);
        let server = Server::start(command.arg(directory.path().join("data")), &log, Signal::TERM)?;
        let announcement = server::wait_until(async || {
            let text = std::fs::read_to_string(&log)?;
            ensure!(text.contains("curl"), "Pawl did not start: {text}");
            Ok(text)
        });
        let announcement = announcement.await?;
        Ok(Self { program: program.into(), announcement, _server: server, _directory: directory })
    }

    fn nodes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.announcement.lines().filter_map(|line| {
            let url = line.split_whitespace().find(|word| word.starts_with("http://"))?;
            Some((url, line.split_once(" pid ")?.1.trim()))
        })
    }

    /// Runs one round of a load on a new index, which checks the total balance afterwards.
    pub fn bench(
        &self,
        load: &str,
        documents: i32,
        clients: usize,
        duration: Duration,
    ) -> Result<Round> {
        let urls: Vec<&str> = self.nodes().map(|(url, _)| url).collect();
        let flags = format!(
            "--json --warm 1 --rounds 1 --loads {load} --documents {documents} \
             --connections {clients} --seconds {}",
            duration.as_secs()
        );
        let mut command = Command::new(&self.program);
        command.args(["bench", &urls.join(",")]).args(flags.split(' '));
        Ok(serde_json::from_slice(&server::output(&mut command)?)?)
    }

    pub fn peak_mib(&self) -> Result<Vec<u64>> {
        let peak = |(_, pid)| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
            let kib = line.and_then(|line| line.split_whitespace().next()).context("no VmHWM")?;
            Ok(kib.parse::<u64>()? / 1024)
        };
        self.nodes().map(peak).collect()
    }
}
