//! The command line: `pawl dev`, and the startup errors of `pawl node`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use pawl_tests::process::{Cluster, client, free_port};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::PAWL;

/// Runs `pawl`, asserts that it fails with a one-line error, and returns that line.
fn startup_error(args: &[&str]) -> String {
    let output = Command::new(PAWL).args(args).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.lines().count() == 1, "{message}");
    message
}

#[tokio::test]
async fn a_node_that_cannot_start_reports_why_in_one_line() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let (data, other) = (cluster.data_dir(0), cluster.data_dir(1));
    let (data, other, any) = (data.to_str().unwrap(), other.to_str().unwrap(), "127.0.0.1:0");
    let node = |data, http: &str, more: &[&str]| {
        startup_error(
            &[&["node", "--data", data, "--http", http, "--transport", any], more].concat(),
        )
    };
    assert!(node(data, any, &[]).contains("another process is using it"));
    assert!(
        node(other, cluster.address(0), &[])
            .contains(&format!("cannot listen on --http {}", cluster.address(0)))
    );
    assert!(node(other, "0.0.0.0:0", &[]).contains("--insecure"));
    assert!(
        node(other, any, &["--initial-cluster", "a=127.0.0.1:1,b=127.0.0.1:2"])
            .contains("does not list this node, n0")
    );
    assert!(
        node(other, any, &["--scripts", &format!("{other}/none")])
            .contains("cannot read --scripts")
    );
    cluster.kill(0);
    assert!(node(data, any, &["--name", "n7"]).contains("it belongs to node n0"));
}

struct DevCluster {
    process: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
    nodes: Vec<(String, Pid)>,
}

impl DevCluster {
    fn start(data: &Path) -> Self {
        let is_free = |port: &u16| {
            [1, 2, 100, 101, 102]
                .iter()
                .all(|it| TcpListener::bind(("127.0.0.1", port + it)).is_ok())
        };
        let port = std::iter::repeat_with(free_port).find(is_free).unwrap().to_string();
        let mut process = Command::new(PAWL)
            .args(["dev", "--port", &port, "--data"])
            .arg(data)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let banner = lines.by_ref().map(Result::unwrap).take_while(|line| !line.contains("curl"));
        let nodes = banner.filter_map(|line| {
            let (address, pid) = line.split_once("http://")?.1.split_once("  pid ")?;
            Some((address.to_owned(), Pid::from_raw(pid.parse().ok()?)?))
        });
        Self { nodes: nodes.collect(), process, lines }
    }
}

impl Drop for DevCluster {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[tokio::test]
async fn dev_outlives_a_node_stops_on_ctrl_c_and_keeps_its_data_even_on_other_ports() {
    let data = tempfile::tempdir().unwrap();
    let mut dev = DevCluster::start(data.path());
    assert_eq!(
        client(&dev.nodes[0].0).request(r#"PUT /stock/_doc/1 {"left":5}"#).await.status,
        201
    );
    assert!(
        startup_error(&["dev", "--data", data.path().to_str().unwrap()])
            .contains("another process is using it")
    );
    kill_process(dev.nodes[0].1, Signal::KILL).unwrap();
    assert!(dev.lines.any(|line| line.unwrap().starts_with("Node n0 has stopped")));
    assert_eq!(
        client(&dev.nodes[1].0).request(r#"PUT /stock/_doc/1 {"left":4}"#).await.status,
        200
    );
    kill_process(Pid::from_child(&dev.process), Signal::INT).unwrap();
    assert!(dev.process.wait().unwrap().success());
    assert!(dev.nodes.iter().all(|(_, pid)| test_kill_process(*pid).is_err()));

    let dev = DevCluster::start(data.path());
    assert_eq!(client(&dev.nodes[0].0).request("GET /stock/_source/1").await.json["left"], 4);
}
