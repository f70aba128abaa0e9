//! `pawl lock`.

use std::process::Stdio;

use pawl_tests::process::{Cluster, TEST_TIMEOUT, free_port};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::{PAWL, retry_until};

/// Prints its fencing token to show that it has started, and exits when its stdin is closed.
const HOLD_SCRIPT: &str = "echo $PAWL_FENCE; cat";

struct LockProcess {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl LockProcess {
    /// Runs a shell script under the lock `job`.
    fn script(cluster: &Cluster, nodes: &[usize], flags: &[&str], script: &str) -> Self {
        let urls: Vec<_> =
            nodes.iter().map(|it| format!("http://{}", cluster.address(*it))).collect();
        Self::start(
            &[&["--url", &urls.join(",")], flags, &["job", "--", "sh", "-c", script]].concat(),
        )
    }

    fn start(args: &[&str]) -> Self {
        let mut command = Command::new(PAWL);
        command.arg("lock").args(args).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Returns the next line of stdout, or `None` once every process that holds the pipe open has
    /// exited.
    async fn line(&mut self) -> Option<String> {
        timeout(TEST_TIMEOUT, self.output.next_line())
            .await
            .expect("the command prints or exits")
            .unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// Closes stdin, waits for `pawl lock` to exit, and returns its exit status and stderr.
    async fn finish(mut self) -> (i32, String) {
        let status =
            timeout(TEST_TIMEOUT, self.process.wait()).await.expect("the command exits").unwrap();
        let mut stderr = String::new();
        self.process.stderr.unwrap().read_to_string(&mut stderr).await.unwrap();
        (status.code().unwrap(), stderr)
    }
}

async fn is_free(cluster: &Cluster) -> bool {
    cluster.client(0).request("GET /_lock/job").await.status == 404
}

#[tokio::test]
async fn the_command_gets_its_token_and_arguments_and_its_status_is_passed_on() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut lock = LockProcess::script(
        &cluster,
        &[0],
        &["--owner", "nightly"],
        &format!("{HOLD_SCRIPT}; exit 3"),
    );
    let token = lock.line().await.unwrap();
    let holder = cluster.client(0).request("GET /_lock/job").await.json["holders"][0].take();
    assert_eq!(holder["token"].to_string(), token);
    assert!(holder["owner"].as_str().unwrap().starts_with("nightly:"));
    assert_eq!(lock.finish().await, (3, String::new()));
    assert!(is_free(&cluster).await);

    let url = ["--url", cluster.address(0)];
    let mut lock =
        LockProcess::start(&[&url[..], &["a b/?é", "echo", "--ttl", "$HOME; *"]].concat());
    assert_eq!(lock.line().await.unwrap(), "--ttl $HOME; *");
    for (command, status) in [("/no/such/program", 127), ("/dev/null", 126)] {
        let (code, stderr) =
            LockProcess::start(&[&url[..], &["job", command]].concat()).finish().await;
        assert!(code == status && stderr.contains(command), "{code}: {stderr}");
        assert!(is_free(&cluster).await);
    }
}

#[tokio::test]
async fn it_queues_for_the_lock_no_longer_than_its_wait_timeout() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut readers =
        [0, 1].map(|node| LockProcess::script(&cluster, &[node], &["--shared"], HOLD_SCRIPT));
    for reader in &mut readers {
        reader.line().await.unwrap();
    }
    for wait in ["0", "200ms"] {
        let mut rejected =
            LockProcess::script(&cluster, &[0, 1, 2], &["--wait", wait], HOLD_SCRIPT);
        assert_eq!(rejected.line().await, None);
        let (status, stderr) = rejected.finish().await;
        assert!(status == 75 && stderr.contains("[job]"), "{status}: {stderr}");
    }
    let [interrupted, mut waiter] =
        [(); 2].map(|()| LockProcess::script(&cluster, &[2, 1], &[], HOLD_SCRIPT));
    retry_until(&cluster, "GET /_lock/job", |it| it.json["waiter_count"] == 2).await;
    interrupted.signal(Signal::TERM);
    retry_until(&cluster, "GET /_lock/job", |it| it.json["waiter_count"] == 1).await;
    for reader in readers {
        assert_eq!(reader.finish().await.0, 0);
    }
    assert_eq!(waiter.line().await.unwrap(), "3");
}

#[tokio::test]
async fn signals_reach_the_command_and_the_lock_is_held_until_it_ends() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let script = "trap 'echo caught' TERM; echo begun; while :; do sleep 0.05; done";
    let mut lock = LockProcess::script(&cluster, &[0], &[], script);
    lock.line().await.unwrap();
    lock.signal(Signal::TERM);
    assert_eq!(lock.line().await.unwrap(), "caught");
    assert!(!is_free(&cluster).await);
    lock.signal(Signal::USR1);
    assert_eq!(lock.finish().await.0, 128 + Signal::USR1.as_raw());
    assert!(is_free(&cluster).await);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_children_of_a_terminated_shell_are_stopped() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut lock = LockProcess::script(&cluster, &[0], &[], "(echo begun; sleep 1000); true");
    lock.line().await.unwrap();
    lock.signal(Signal::TERM);
    assert_eq!(lock.line().await, None);
    assert_eq!(lock.finish().await.0, 128 + Signal::TERM.as_raw());
}

#[tokio::test]
async fn it_renews_through_another_node_when_one_dies_or_hangs() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    for signal in [Signal::KILL, Signal::STOP] {
        let leader = cluster.leader().await;
        let nodes = [leader, (leader + 1) % 3, (leader + 2) % 3];
        let mut lock = LockProcess::script(&cluster, &nodes, &["--ttl", "8s"], HOLD_SCRIPT);
        lock.line().await.unwrap();
        cluster.signal(leader, signal);
        let rival = r#"POST /_lock/job {"owner":"rival","wait":"12s"}"#;
        assert_eq!(cluster.client(nodes[1]).request(rival).await.status, 409);
        assert_eq!(lock.finish().await, (0, String::new()));
        cluster.kill(leader);
        cluster.start_node(leader);
        cluster.wait_until_green().await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn all_that_the_command_started_is_gone_before_anyone_else_gets_the_lock() {
    let cluster = Cluster::start_behind_proxies(PAWL, 3).await;
    let ignores_sigterm = "trap '' TERM; (setsid sleep 1000 & echo $!); sleep 1000 & echo $!; wait";
    let mut lock = LockProcess::script(&cluster, &[0], &["--ttl", "4s"], ignores_sigterm);
    let pids = [lock.line().await, lock.line().await].map(|line| line.unwrap().parse().unwrap());
    let running = || pids.map(|pid| test_kill_process(Pid::from_raw(pid).unwrap()).is_ok());
    assert_eq!(running(), [true, true]);
    cluster.block_routes([(0, 1), (0, 2), (1, 0), (2, 0)]);
    let rival = r#"POST /_lock/job {"owner":"rival","wait":"1m"}"#;
    assert_eq!(cluster.client(1).request(rival).await.status, 200);
    assert_eq!(running(), [false, false]);
    let (status, stderr) = lock.finish().await;
    assert!(status == 124 && stderr.contains("cannot renew"), "{status}: {stderr}");
}

#[tokio::test]
async fn a_command_whose_lock_is_force_released_gets_sigterm() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let script = "trap 'echo tidied; exit' TERM; echo begun; while :; do sleep 0.05; done";
    let mut lock = LockProcess::script(&cluster, &[0], &["--ttl", "8s"], script);
    lock.line().await.unwrap();
    cluster.client(0).request("DELETE /_lock/job?force").await;
    assert_eq!(lock.line().await.unwrap(), "tidied");
    assert_eq!(lock.finish().await.0, 124);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_command_dies_with_pawl_lock_and_the_lock_is_freed() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut lock =
        LockProcess::script(&cluster, &[0], &["--ttl", "3s"], "echo begun; exec sleep 1000");
    lock.line().await.unwrap();
    lock.signal(Signal::KILL);
    assert_eq!(lock.line().await, None);
    assert_eq!(LockProcess::script(&cluster, &[0], &[], "true").finish().await.0, 0);
}

#[tokio::test]
async fn without_a_lock_the_command_is_not_run_and_the_cause_is_reported() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let nowhere = format!("127.0.0.1:{}", free_port());
    for (args, status, cause) in [
        (["--url", &nowhere, "--shared", "job"], 125, &*nowhere),
        (["--url", cluster.address(0), "--tree", "a/../b"], 125, "plain path"),
        (["--url", cluster.address(0), "--ttl=10ms", "job"], 2, "from 1s to 7d"),
    ] {
        let mut lock = LockProcess::start(&[&args[..], &["--", "echo", "ran"]].concat());
        assert_eq!(lock.line().await, None);
        let (code, stderr) = lock.finish().await;
        assert!(code == status && stderr.contains(cause), "{code}: {stderr}");
    }
}
