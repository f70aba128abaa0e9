//! `pawl dev`: a cluster of real processes on this machine.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pawl_cluster::system::DataFolder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{ChildStdin, Command};
use tokio::task::JoinSet;

use crate::LOG_VARIABLE;
use crate::cli::DevArgs;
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
    inputs: Vec<ChildStdin>,
    pids: Vec<u32>,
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
    nodes.inputs.clear();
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

/// Starts the nodes, and reports on them until none is left.
async fn supervise(args: &DevArgs, plans: &[Plan], nodes: &mut Nodes) -> Result<()> {
    for plan in plans {
        start(args, plan, plans, nodes)
            .with_context(|| format!("cannot start node {}", plan.name))?;
    }
    let ready = async {
        for plan in plans {
            while !is_ready(plan.http, plans.len()).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    };
    tokio::select! {
        () = ready => greet(args, plans, &nodes.pids),
        Some(exit) = nodes.exits.join_next() => bail!("node {} did not start", exit?.0),
    }
    while let Some(exit) = nodes.exits.join_next().await {
        let (name, status) = exit?;
        println!("Node {name} has stopped ({}); {} still run.", status?, nodes.exits.len());
    }
    bail!("every node has stopped")
}

fn start(args: &DevArgs, plan: &Plan, all: &[Plan], nodes: &mut Nodes) -> Result<()> {
    let members: Vec<String> =
        all.iter().map(|it| format!("{}={}", it.name, it.transport)).collect();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["node", "--supervised", "--name", &plan.name]);
    command.args(["--http", &plan.http.to_string(), "--transport", &plan.transport.to_string()]);
    command.args(["--initial-cluster", &members.join(",")]);
    command.arg("--data").arg(args.data.join(&plan.name));
    if let Some(scripts) = &args.scripts {
        command.arg("--scripts").arg(scripts);
    }
    command.env(LOG_VARIABLE, std::env::var_os(LOG_VARIABLE).unwrap_or_else(|| "warn".into()));
    // In a group of its own, so that Ctrl-C reaches only this process.
    let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
    nodes.inputs.extend(child.stdin.take());
    nodes.pids.extend(child.id());
    let name = plan.name.clone();
    nodes.exits.spawn(async move { (name, child.wait().await) });
    Ok(())
}

async fn is_ready(http: SocketAddr, nodes: usize) -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(http).await?;
    let request =
        format!("GET /_cluster/health?wait_for_nodes={nodes}&timeout=1s HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    Ok(answer.split(' ').nth(1) == Some("200"))
}

fn greet(args: &DevArgs, plans: &[Plan], pids: &[u32]) {
    println!("Pawl is running, with its data in {}. Ctrl-C stops it.\n", args.data.display());
    for (plan, pid) in plans.iter().zip(pids) {
        println!("  {}  http://{}  pid {pid}", plan.name, plan.http);
    }
    println!("\nTry:\n\n  curl -XPUT {}/stock/_doc/sku-1 -d '{{\"left\":50}}'\n", plans[0].http);
}
