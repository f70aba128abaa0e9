//! `pawl dev`: runs a local cluster, with each node in its own `pawl node` process.
//!
//! Two pipes connect each node to this process. A node exits when its standard input closes. On its
//! standard output, it forwards the web UI's commands, `kill NAME` and `start NAME`, one per line.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pawl_cluster::system::DataDirectory;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::cli::{DevArgs, config};
use crate::remote::{Connection, Endpoint};
use crate::resources;
use crate::signals::StopSignals;

const TRANSPORT_PORT_OFFSET: u16 = 100;

struct NodeSpec {
    name: String,
    http: SocketAddr,
    transport: SocketAddr,
}

/// The running nodes. Each exits when its standard input closes, so none outlives this process,
/// even if this process is killed.
#[derive(Default)]
struct NodeProcesses {
    /// Each node's process id and standard input, by node name.
    running: BTreeMap<String, (Pid, ChildStdin)>,
    exits: JoinSet<(String, std::io::Result<ExitStatus>)>,
}

pub async fn run(args: DevArgs) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let data = args.data.display();
    let _directory = DataDirectory::lock(&args.data)
        .with_context(|| format!("cannot use the data directory {data}"))?;
    ensure!(
        !args.data.join(format!("n{}", args.nodes)).exists(),
        "{data} contains a cluster of more than {} nodes; increase --nodes, or use another --data",
        args.nodes
    );

    let specs = node_specs(&args)?;
    let mut nodes = NodeProcesses::default();
    let result = tokio::select! {
        result = supervise(&args, &specs, &mut nodes) => result,
        () = signals.next() => Ok(()),
    };

    // Dropping the pipes closes each node's standard input, which stops the node.
    nodes.running.clear();
    nodes.exits.join_all().await;
    result
}

/// Assigns each node its name and ports, and checks that the ports are free.
fn node_specs(args: &DevArgs) -> Result<Vec<NodeSpec>> {
    let free_address = |port: u16| {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let error_context =
            || format!("cannot listen on {address} (use --port to choose other ports)");
        TcpListener::bind(address).map(|_| address).with_context(error_context)
    };
    let spec = |number: u16| {
        let port = args.port + number;
        Ok(NodeSpec {
            name: format!("n{number}"),
            http: free_address(port)?,
            transport: free_address(port + TRANSPORT_PORT_OFFSET)?,
        })
    };
    (0..args.nodes).map(spec).collect()
}

/// Starts the nodes, and then reports their exits and executes the web UI's commands. Fails once no
/// node is running.
async fn supervise(args: &DevArgs, specs: &[NodeSpec], nodes: &mut NodeProcesses) -> Result<()> {
    let (sender, mut commands) = unbounded_channel();
    specs.iter().try_for_each(|spec| start_node(args, spec, specs, nodes, sender.clone()))?;

    let ready = async {
        for spec in specs {
            while !is_ready(spec.http, specs.len()).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    };
    tokio::select! {
        () = ready => print_banner(args, specs, nodes),
        Some(exit) = nodes.exits.join_next() => bail!("node {} did not start", exit?.0),
    }

    while !nodes.running.is_empty() {
        let command = tokio::select! {
            biased;
            Some(exit) = nodes.exits.join_next() => {
                let (name, status) = exit?;
                nodes.running.remove(&name);
                println!("Node {name} has stopped ({}); {} still running.", status?, nodes.running.len());
                continue;
            }
            Some(command) = commands.recv() => command,
        };
        let (verb, name) = command.split_once(' ').unwrap_or_default();
        match (verb, nodes.running.get(name), specs.iter().find(|spec| spec.name == name)) {
            ("kill", Some((pid, _)), _) => drop(kill_process(*pid, Signal::KILL)),
            ("start", None, Some(spec)) => {
                start_node(args, spec, specs, nodes, sender.clone())?;
                println!("Node {name} has restarted as process {}.", nodes.running[name].0);
            }
            _ => {}
        }
    }
    bail!("every node has stopped")
}

fn start_node(
    args: &DevArgs,
    spec: &NodeSpec,
    specs: &[NodeSpec],
    nodes: &mut NodeProcesses,
    command_sender: UnboundedSender<String>,
) -> Result<()> {
    let members: Vec<String> =
        specs.iter().map(|it| format!("{}={}", it.name, it.transport)).collect();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["node", "--supervised", "--dev", "--name", &spec.name]);
    command.args(["--http", &spec.http.to_string(), "--transport", &spec.transport.to_string()]);
    command.args(["--initial-cluster", &members.join(",")]);
    command.arg("--data").arg(args.data.join(&spec.name));
    let threads =
        args.threads.map_or_else(|| resources::default_threads() / specs.len(), usize::from);
    let memory = args.memory.map_or_else(|| resources::default_memory_bytes(specs.len()), Ok)?;
    command.args([format!("--threads={}", threads.max(1)), format!("--memory={memory}")]);
    if let Some(scripts) = &args.scripts {
        command.arg("--scripts").arg(scripts);
    }
    if let Some([major, minor, patch]) = args.reported_version {
        command.arg(format!("--reported-version={major}.{minor}.{patch}"));
    }
    command.args(args.allowed_origins.iter().map(|origin| format!("--allowed-origins={origin}")));

    // If this machine also has a real node, its `PAWL_*` variables must not make these nodes join
    // its cluster.
    for variable in config::node_env_vars().iter().filter(|it| !it.starts_with("PAWL_LOG")) {
        command.env_remove(variable);
    }
    command.env("PAWL_LOG", std::env::var_os("PAWL_LOG").unwrap_or_else(|| "warn".into()));

    // Each node gets its own process group, so that Ctrl-C reaches only this process.
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
    let mut child = spawned.with_context(|| format!("cannot start node {}", spec.name))?;
    let pid =
        child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("a new child has a pid");
    let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    nodes.running.insert(spec.name.clone(), (pid, input));

    let name = spec.name.clone();
    nodes.exits.spawn(async move {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            command_sender.send(line).ok();
        }
        (name, child.wait().await)
    });
    Ok(())
}

/// Whether the node at `http` sees all `nodes`. A 401 also counts as ready, because a cluster with
/// authentication enabled reveals nothing more without credentials.
async fn is_ready(http: SocketAddr, nodes: usize) -> Result<bool> {
    let mut node = Connection::new(&Endpoint::new(&http.to_string(), None, None)?);
    let health = format!("/_cluster/health?wait_for_nodes={nodes}&timeout=1s");
    Ok(matches!(node.request("GET", &health, "").await?.status, 200 | 401))
}

fn print_banner(args: &DevArgs, specs: &[NodeSpec], nodes: &NodeProcesses) {
    println!("Pawl is running, with its data in {}. Ctrl-C stops it.\n", args.data.display());
    for spec in specs {
        println!("  {}  http://{}  pid {}", spec.name, spec.http, nodes.running[&spec.name].0);
    }
    let first = specs[0].http;
    println!("\nWatch it at {first}/_ui, and try:\n");
    println!("  curl -XPUT {first}/stock/_doc/sku-1 -d '{{\"left\":50}}'\n");
}
