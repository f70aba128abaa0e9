//! A cluster of real node processes, on the loopback interface and in a temporary directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, read_dir, read_to_string};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pawl_cluster::system::System;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::http::{HttpClient, NodeClients, basic_auth};
use crate::proxy::{Proxies, Route};
use crate::secrets::{PASSWORD, Secrets};

/// How long a test waits before it considers something stuck. No test asserts on this duration.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(90);

static SHARES_CORES: AtomicBool = AtomicBool::new(false);

/// Has the nodes of each cluster divide the machine's cores, as those of `pawl dev` do. Otherwise
/// each plans for four, and so has two data machines. `PAWL_THREADS` overrides both.
pub fn share_cores() {
    SHARES_CORES.store(true, Ordering::Relaxed);
}

/// Returns a free port that no other test in this process has been given.
///
/// The port is below Linux's ephemeral range, so no outgoing connection takes it while its node is
/// down.
pub fn free_port() -> u16 {
    static USED_PORTS: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let is_free = |port: &u16| {
        USED_PORTS.lock().expect("the set of ports is not poisoned").insert(*port)
            && TcpListener::bind(("127.0.0.1", *port)).is_ok()
    };
    std::iter::repeat_with(|| rand::random_range(10_000..30_000))
        .find(is_free)
        .expect("some port is free")
}

/// A client for one address.
pub fn client(address: &str) -> HttpClient {
    HttpClient::new(Arc::new(System), address.to_owned(), TEST_TIMEOUT)
}

struct Node {
    http: String,
    transport: String,
    /// The address that peers connect to: the node's transport port, or a proxy.
    advertised: String,
    process: Option<Child>,
}

/// Given a node's data directory, returns a command that prepares the node's environment and then
/// executes the program and arguments that are appended to it.
pub type Launcher = Box<dyn Fn(&Path) -> Command + Send + Sync>;

/// The optional features of a cluster.
#[derive(Default)]
struct LaunchOptions {
    proxies: Option<Proxies>,
    secrets: Option<Secrets>,
    launcher: Option<Launcher>,
}

/// A cluster of node processes, which stop when this value is dropped or this process exits.
pub struct Cluster {
    program: PathBuf,
    directory: TempDir,
    initial_nodes: usize,
    nodes: Vec<Node>,
    flags: Vec<String>,
    proxies: Option<Proxies>,
    secrets: Option<Secrets>,
    launcher: Option<Launcher>,
}

impl Cluster {
    /// Starts `nodes` nodes of `program` with extra `flags`, and waits until they are green.
    pub async fn start(program: impl AsRef<Path>, nodes: usize, flags: &[&str]) -> Self {
        Self::launch(program.as_ref(), nodes, flags, LaunchOptions::default()).await
    }

    /// Starts nodes that reach each other through proxies, so that
    /// [`block_routes`](Self::block_routes) can create network partitions.
    pub async fn start_behind_proxies(program: impl AsRef<Path>, nodes: usize) -> Self {
        let options =
            LaunchOptions { proxies: Some(Proxies::default()), ..LaunchOptions::default() };
        Self::launch(program.as_ref(), nodes, &[], options).await
    }

    /// Starts each node through a launcher, now and at every restart.
    pub async fn start_with_launcher(
        launcher: Launcher,
        program: impl AsRef<Path>,
        nodes: usize,
    ) -> Self {
        let options = LaunchOptions { launcher: Some(launcher), ..LaunchOptions::default() };
        Self::launch(program.as_ref(), nodes, &[], options).await
    }

    /// Starts nodes with TLS and authentication. The cluster's clients authenticate as `admin`.
    pub async fn start_secure(program: impl AsRef<Path>, nodes: usize, flags: &[&str]) -> Self {
        let options = LaunchOptions {
            secrets: Some(Secrets::generate(program.as_ref())),
            ..LaunchOptions::default()
        };
        Self::launch(program.as_ref(), nodes, flags, options).await
    }

    /// The secrets of a cluster that was started with [`start_secure`](Self::start_secure).
    pub fn secrets(&self) -> &Secrets {
        self.secrets.as_ref().expect("the cluster is secure")
    }

    async fn launch(program: &Path, nodes: usize, flags: &[&str], options: LaunchOptions) -> Self {
        let LaunchOptions { proxies, secrets, launcher } = options;
        let mut cluster = Self {
            program: program.to_owned(),
            proxies,
            secrets,
            launcher,
            directory: TempDir::with_prefix("pawl-").expect("a temporary directory"),
            initial_nodes: nodes,
            nodes: Vec::new(),
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
        };
        while cluster.reserve_node() + 1 < nodes {}
        (0..nodes).for_each(|node| cluster.start_node(node));
        cluster.wait_until_green().await;
        cluster
    }

    /// Reserves ports for another node, and returns its number. The node joins when it is started.
    pub fn reserve_node(&mut self) -> usize {
        let address = || format!("127.0.0.1:{}", free_port());
        let (http, transport) = (address(), address());
        let mut advertised = transport.clone();
        if let Some(proxies) = &mut self.proxies {
            advertised = address();
            proxies.add(self.nodes.len(), advertised.clone(), transport.clone());
        }
        self.nodes.push(Node { http, transport, advertised, process: None });
        self.nodes.len() - 1
    }

    /// Gives a stopped node another transport address.
    pub fn move_node(&mut self, number: usize) {
        assert!(!self.is_running(number) && self.proxies.is_none());
        let address = format!("127.0.0.1:{}", free_port());
        self.nodes[number].advertised.clone_from(&address);
        self.nodes[number].transport = address;
    }

    /// The address that a node's peers connect to.
    pub fn transport_address(&self, number: usize) -> &str {
        &self.nodes[number].advertised
    }

    /// The command that runs a node. It is the same for every start.
    pub fn command(&self, number: usize) -> Command {
        let node = &self.nodes[number];
        let mut command = match &self.launcher {
            Some(launcher) => {
                let mut command = launcher(&self.data_dir(number));
                command.arg(&self.program);
                command
            }
            None => Command::new(&self.program),
        };
        command.args(["node", "--supervised", "--name", &format!("n{number}")]).args(&self.flags);
        command
            .args(["--http", &node.http, "--transport", &node.transport])
            .args(["--advertise-transport", &node.advertised])
            .arg("--data")
            .arg(self.data_dir(number));
        if number < self.initial_nodes {
            let members = self.nodes[..self.initial_nodes].iter().enumerate();
            let members: Vec<String> =
                members.map(|(it, node)| format!("n{it}={}", node.advertised)).collect();
            command.args(["--initial-cluster", &members.join(",")]);
        } else {
            command.args(["--join", &self.nodes[0].advertised]);
        }
        command.args(self.secrets.iter().flat_map(Secrets::flags));

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if SHARES_CORES.load(Ordering::Relaxed) {
            (cores / self.initial_nodes).max(1)
        } else {
            4
        };
        command.env("PAWL_THREADS", std::env::var("PAWL_THREADS").unwrap_or(threads.to_string()));

        // With `--supervised`, a node exits when this pipe closes, so it cannot outlive the test.
        command.stdin(Stdio::piped());
        command
    }

    /// Starts a node that is not running.
    pub fn start_node(&mut self, number: usize) {
        assert!(!self.is_running(number), "n{number} is running");
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_path(number))
            .expect("a log file");
        self.nodes[number].process =
            Some(self.command(number).stderr(log).spawn().expect("the node starts"));
        self.proxies.iter().for_each(|proxies| proxies.set_running(number, true));
    }

    /// Blocks the messages on these routes, and unblocks all other routes.
    pub fn block_routes(&self, routes: impl IntoIterator<Item = Route>) {
        self.proxies.as_ref().expect("the cluster is behind proxies").block_routes(routes);
    }

    /// Sends a signal to a running node.
    pub fn signal(&self, number: usize, signal: Signal) {
        let process = self.nodes[number].process.as_ref().expect("the node was started");
        kill_process(Pid::from_child(process), signal).expect("the node can be signalled");
    }

    /// Kills a node with SIGKILL, and waits for it to exit.
    pub fn kill(&mut self, number: usize) {
        if let Some(mut process) = self.nodes[number].process.take() {
            process.kill().and_then(|()| process.wait()).expect("the node exits");
        }
        self.proxies.iter().for_each(|proxies| proxies.set_running(number, false));
    }

    /// Kills every node, and only then starts them all again.
    pub fn kill_and_restart_all(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.kill(node));
        (0..self.nodes.len()).for_each(|node| self.start_node(node));
    }

    /// Waits until a node exits by itself, and returns whether it exited successfully.
    pub async fn wait_for_exit(&mut self, number: usize) -> bool {
        let mut process = self.nodes[number].process.take().expect("the node was started");
        let exit = async {
            loop {
                match process.try_wait().expect("the node can be waited for") {
                    Some(status) => return status.success(),
                    None => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        };
        tokio::time::timeout(TEST_TIMEOUT, exit).await.expect("the node exits")
    }

    /// Stops a node with SIGTERM, starts it again, and waits until the cluster is green.
    pub async fn restart_gracefully(&mut self, number: usize) {
        self.signal(number, Signal::TERM);
        assert!(self.wait_for_exit(number).await, "n{number} stops cleanly");
        self.start_node(number);
        self.wait_until_green().await;
    }

    /// Returns the first node that has exited by itself, if any.
    pub fn exited_node(&mut self) -> Option<usize> {
        self.nodes.iter_mut().position(|node| {
            let process = node.process.as_mut();
            process.is_some_and(|it| it.try_wait().expect("the node can be waited for").is_some())
        })
    }

    /// How often a node has started, including the times that it has restarted itself.
    pub fn start_count(&self, number: usize) -> usize {
        self.log(number).matches(&format!("node n{number} serves ")).count()
    }

    /// Whether a node was started and has not been stopped.
    pub fn is_running(&self, number: usize) -> bool {
        self.nodes[number].process.is_some()
    }

    /// A node's process id.
    pub fn pid(&self, number: usize) -> Option<u32> {
        self.nodes[number].process.as_ref().map(Child::id)
    }

    /// A node's peak resident memory in MiB, or 0 if `/proc` does not report it.
    pub fn peak_mib(&self, number: usize) -> u64 {
        self.pid(number).and_then(peak_mib).unwrap_or(0)
    }

    /// A node's current resident memory in MiB, or 0 if `/proc` does not report it.
    pub fn resident_mib(&self, number: usize) -> u64 {
        self.pid(number).and_then(|pid| status_mib(pid, "VmRSS:")).unwrap_or(0)
    }

    /// The portion of a node's resident memory that is mapped files, which the kernel can reclaim.
    pub fn mapped_mib(&self, number: usize) -> u64 {
        self.pid(number).and_then(|pid| status_mib(pid, "RssFile:")).unwrap_or(0)
    }

    /// The CPU time of a node's threads, or zero if `/proc` does not report it.
    pub fn cpu_time(&self, number: usize) -> Duration {
        self.thread_times(number).into_values().map(|(_, time)| time).sum()
    }

    /// The name and the CPU time of each of a node's threads, by its path in `/proc`.
    pub fn thread_times(&self, number: usize) -> BTreeMap<PathBuf, (String, Duration)> {
        let threads = self.pid(number).and_then(|it| read_dir(format!("/proc/{it}/task")).ok());
        let measure = |path: PathBuf| {
            let name = read_to_string(path.join("comm")).ok()?.trim().to_owned();
            let nanos = read_to_string(path.join("schedstat"))
                .ok()?
                .split_whitespace()
                .next()?
                .parse()
                .ok()?;
            Some((path, (name, Duration::from_nanos(nanos))))
        };
        threads.into_iter().flatten().filter_map(|thread| measure(thread.ok()?.path())).collect()
    }

    /// A node's data directory.
    pub fn data_dir(&self, number: usize) -> PathBuf {
        self.directory.path().join(format!("n{number}"))
    }

    /// What a node has logged.
    pub fn log(&self, number: usize) -> String {
        read_to_string(self.log_path(number)).unwrap_or_default()
    }

    /// A node's HTTP address.
    pub fn address(&self, number: usize) -> &str {
        &self.nodes[number].http
    }

    /// A client for one node.
    pub fn client(&self, number: usize) -> HttpClient {
        self.client_with_timeout(number, TEST_TIMEOUT)
    }

    /// A client for each node, running or not.
    pub fn clients(&self, timeout: Duration) -> NodeClients {
        NodeClients(
            (0..self.nodes.len()).map(|number| self.client_with_timeout(number, timeout)).collect(),
        )
    }

    /// Returns a `pawl` command whose environment points it at this cluster.
    pub fn cli(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.program);
        let url_prefix = self
            .secrets
            .as_ref()
            .map_or("http://".into(), |_| format!("https://admin:{PASSWORD}@"));
        let urls: Vec<String> =
            self.nodes.iter().map(|node| format!("{url_prefix}{}", node.http)).collect();
        command.envs(self.secrets.iter().map(|it| ("PAWL_CA", it.ca_cert())));
        command.args(args).env("PAWL_URL", urls.join(",")).kill_on_drop(true);
        command
    }

    /// Waits until every running node sees all the others, and reports every copy as in sync.
    pub async fn wait_until_green(&self) {
        let running: Vec<usize> = (0..self.nodes.len()).filter(|it| self.is_running(*it)).collect();
        let query = format!(
            "wait_for_status=green&wait_for_no_relocating_shards&wait_for_nodes={}",
            running.len()
        );
        for number in running {
            let mut node = NodeClients(vec![self.client(number)]);
            let request = format!("GET /_cluster/health?{query}&timeout=1s");
            let green = node.retry_until(&request, |response| response.status == 200);
            tokio::time::timeout(4 * TEST_TIMEOUT, green).await.expect("the cluster turns green");
        }
    }

    /// The rows of `_cat/{table}`, from any node that responds.
    pub async fn cat(&self, table: &str) -> Vec<Value> {
        let request = format!("GET /_cat/{table}?format=json");
        let response =
            self.clients(Duration::from_secs(5)).retry_until(&request, |it| it.status == 200).await;
        response.json.as_array().cloned().unwrap_or_default()
    }

    /// The node with the primary of an index's first shard.
    pub async fn primary(&self, index: &str) -> usize {
        node_number(&self.cat(&format!("shards/{index}")).await[0]["node"])
    }

    /// The node that is the Raft leader.
    pub async fn leader(&self) -> usize {
        loop {
            if let Some(leader) = self.cat("nodes").await.iter().find(|node| node["master"] == "*")
            {
                return node_number(&leader["name"]);
            }
        }
    }

    /// A counter of `_nodes/stats`, summed over the nodes that are up.
    pub async fn sum_counter(&self, section: &str, name: &str) -> u64 {
        let stats = self
            .clients(TEST_TIMEOUT)
            .retry_until("GET /_nodes/stats", |it| it.status == 200)
            .await
            .json;
        stats["nodes"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, node)| node[section][name].as_u64())
            .sum()
    }

    fn client_with_timeout(&self, number: usize, timeout: Duration) -> HttpClient {
        let address = self.address(number).to_owned();
        match &self.secrets {
            Some(secrets) => HttpClient::new(secrets.network(), address, timeout)
                .with_authorization(basic_auth("admin", PASSWORD)),
            None => HttpClient::new(Arc::new(System), address, timeout),
        }
    }

    fn log_path(&self, number: usize) -> PathBuf {
        self.directory.path().join(format!("n{number}.log"))
    }
}

/// A process's peak resident memory in MiB, if `/proc` reports it.
pub fn peak_mib(pid: u32) -> Option<u64> {
    status_mib(pid, "VmHWM:")
}

fn status_mib(pid: u32, label: &str) -> Option<u64> {
    let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

/// The number of the node with this name.
pub fn node_number(name: &Value) -> usize {
    name.as_str().and_then(|name| name[1..].parse().ok()).expect("a node is named by its number")
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for number in 0..self.nodes.len() {
            self.kill(number);
            if std::thread::panicking() {
                eprintln!("--- n{number}\n{}", self.log(number));
            }
        }
    }
}
