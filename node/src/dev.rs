//! `pawl dev`: a cluster of real processes on this machine.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pawl_cluster::system::DataFolder;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::cli::{DevArgs, config};
use crate::remote::{Connection, Endpoint};
use crate::signals::StopSignals;

const TRANSPORT_OFFSET: u16 = 100;

struct Plan {
    name: String,
    http: SocketAddr,
    transport: SocketAddr,
}

/// The running nodes. Each ends when its standard input closes, so none outlives this process,
/// however it ends.
#[derive(Default)]
struct Nodes {
    /// By name.
    running: BTreeMap<String, (Pid, ChildStdin)>,
    exits: JoinSet<(String, std::io::Result<ExitStatus>)>,
}

pub async fn run(args: DevArgs) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let data = args.data.display();
    let _folder = DataFolder::lock(&args.data)
        .with_context(|| format!("cannot use the data folder {data}"))?;
    ensure!(
        !args.data.join(format!("n{}", args.nodes)).exists(),
        "{data} holds a cluster of more than {} nodes; give more --nodes, or another --data",
        args.nodes
    );
    let plans = plans(&args)?;
    let mut nodes = Nodes::default();
    let result = tokio::select! {
        result = supervise(&args, &plans, &mut nodes) => result,
        () = signals.next() => Ok(()),
    };
    nodes.running.clear();
    nodes.exits.join_all().await;
    result
}

fn plans(args: &DevArgs) -> Result<Vec<Plan>> {
    let free = |port: u16| {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let about = || format!("cannot listen on {address} (--port picks other ports)");
        TcpListener::bind(address).map(|_| address).with_context(about)
    };
    let plan = |number: u16| {
        let port = args.port + number;
        Ok(Plan {
            name: format!("n{number}"),
            http: free(port)?,
            transport: free(port + TRANSPORT_OFFSET)?,
        })
    };
    (0..args.nodes).map(plan).collect()
}

/// Starts the nodes, and then reports on them and takes the page's orders until none is left.
async fn supervise(args: &DevArgs, plans: &[Plan], nodes: &mut Nodes) -> Result<()> {
    let (sender, mut orders) = unbounded_channel();
    plans.iter().try_for_each(|plan| start(args, plan, plans, nodes, sender.clone()))?;
    let ready = async {
        for plan in plans {
            while !is_ready(plan.http, plans.len()).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    };
    tokio::select! {
        () = ready => greet(args, plans, nodes),
        Some(exit) = nodes.exits.join_next() => bail!("node {} did not start", exit?.0),
    }
    while !nodes.running.is_empty() {
        let order = tokio::select! {
            biased;
            Some(exit) = nodes.exits.join_next() => {
                let (name, status) = exit?;
                nodes.running.remove(&name);
                println!("Node {name} has stopped ({}); {} still run.", status?, nodes.running.len());
                continue;
            }
            Some(order) = orders.recv() => order,
        };
        let (verb, name) = order.split_once(' ').unwrap_or_default();
        match (verb, nodes.running.get(name), plans.iter().find(|plan| plan.name == name)) {
            ("kill", Some((pid, _)), _) => drop(kill_process(*pid, Signal::KILL)),
            ("start", None, Some(plan)) => {
                start(args, plan, plans, nodes, sender.clone())?;
                println!("Node {name} has started again, as process {}.", nodes.running[name].0);
            }
            _ => {}
        }
    }
    bail!("every node has stopped")
}

fn start(
    args: &DevArgs,
    plan: &Plan,
    all: &[Plan],
    nodes: &mut Nodes,
    orders: UnboundedSender<String>,
) -> Result<()> {
    let members: Vec<String> =
        all.iter().map(|it| format!("{}={}", it.name, it.transport)).collect();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["node", "--supervised", "--dev", "--name", &plan.name]);
    command.args(["--http", &plan.http.to_string(), "--transport", &plan.transport.to_string()]);
    command.args(["--initial-cluster", &members.join(",")]);
    command.arg("--data").arg(args.data.join(&plan.name));
    if let Some(scripts) = &args.scripts {
        command.arg("--scripts").arg(scripts);
    }
    // The settings of a real node on this machine must not draw these into its cluster.
    for variable in config::node_variables().iter().filter(|it| !it.starts_with("PAWL_LOG")) {
        command.env_remove(variable);
    }
    command.env("PAWL_LOG", std::env::var_os("PAWL_LOG").unwrap_or_else(|| "warn".into()));
    // In a group of its own, so that Ctrl-C reaches only this process.
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
    let mut child = spawned.with_context(|| format!("cannot start node {}", plan.name))?;
    let pid =
        child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("it was just started");
    let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    nodes.running.insert(plan.name.clone(), (pid, input));
    let name = plan.name.clone();
    nodes.exits.spawn(async move {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(order)) = lines.next_line().await {
            orders.send(order).ok();
        }
        (name, child.wait().await)
    });
    Ok(())
}

/// A cluster that has been given users says no more than that it wants a password.
async fn is_ready(http: SocketAddr, nodes: usize) -> Result<bool> {
    let mut node = Connection::to(&Endpoint::new(&http.to_string(), None, None)?);
    let health = format!("/_cluster/health?wait_for_nodes={nodes}&timeout=1s");
    Ok(matches!(node.ask("GET", &health, "").await?.status, 200 | 401))
}

fn greet(args: &DevArgs, plans: &[Plan], nodes: &Nodes) {
    println!("Pawl is running, with its data in {}. Ctrl-C stops it.\n", args.data.display());
    for plan in plans {
        println!("  {}  http://{}  pid {}", plan.name, plan.http, nodes.running[&plan.name].0);
    }
    let first = plans[0].http;
    println!("\nWatch it at {first}/_ui, and try:\n");
    println!("  curl -XPUT {first}/stock/_doc/sku-1 -d '{{\"left\":50}}'\n");
}
