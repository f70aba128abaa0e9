//! A node's settings, which come from flags, environment variables and a configuration file.

use std::process::Stdio;

use pawl_tests::process::Cluster;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::{PAWL, run_command};

fn node(directory: &tempfile::TempDir, settings: &str) -> Command {
    std::fs::write(directory.path().join("pawl.toml"), settings).unwrap();
    let mut node = Command::new(PAWL);
    node.current_dir(directory).arg("node").env("PAWL_CONFIG", "pawl.toml").kill_on_drop(true);
    node
}

#[tokio::test]
async fn flags_override_environment_variables_which_override_the_file() {
    let settings = "\u{feff}data = 'd'\r\nname = 'file'\nhttp = '127.0.0.1:0'\ntransport = '127.0.0.1:0'\n\
        log-format = 'json'\nlock_types = ['a', 'b']\ninsecure = false\n";
    for (variable, flags, name) in [
        ("PAWL_NAMES", &[][..], "file"),
        ("PAWL_NAME", &[], "variable"),
        ("PAWL_NAME", &["--name", "flag"], "flag"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let mut node = node(&directory, settings)
            .env(variable, "variable")
            .args(flags)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut lines, mut log) =
            (BufReader::new(node.stderr.take().unwrap()).lines(), String::new());
        while !log.contains("serves") {
            log += &lines.next_line().await.unwrap().expect(&log);
        }
        assert!(log.contains(&format!(r#""message":"node {name} serves"#)), "{log}");
        assert_eq!(log.contains("did you mean PAWL_NAME?"), variable == "PAWL_NAMES");
    }
}

#[tokio::test]
async fn an_error_in_the_file_is_reported() {
    for (settings, reason) in [
        (
            "rebuild_dealy = '5m'",
            r#"pawl.toml: unknown key "rebuild_dealy"; did you mean rebuild_delay?"#,
        ),
        ("[server]\nport = 1", r#"unknown key "server""#),
        ("config = 'other.toml'", "unknown key"),
        ("\npassword = hunter2", "pawl.toml: line 2:"),
        ("insecure = 'yes'", "insecure must be true or false"),
        ("http = 9200", "http must be a string"),
        ("data = 'd'\nrebuild_delay = '5'", "expected a number and a unit"),
        ("data = 'd'\nlog = 'pawl=loud'", "--log"),
        (
            "data = 'd'\ninitial_cluster = { a = '127.0.0.1:1', b = '127.0.0.1:2' }",
            "does not list this node",
        ),
        (
            "data = 'd'\ninitial_cluster = ['n0=127.0.0.1:1']\njoin = '127.0.0.1:2'",
            "cannot be used with",
        ),
        ("", "--data"),
    ] {
        let (status, output) =
            run_command(&mut node(&tempfile::tempdir().unwrap(), settings)).await;
        assert!(status != 0 && output.contains(reason) && !output.contains("hunter2"), "{output}");
    }
}

#[tokio::test]
async fn completions_include_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let (status, script) = run_command(Command::new(PAWL).args(["completions", shell])).await;
        assert!(status == 0 && script.contains("initial-cluster"), "{shell}");
    }
}

#[tokio::test]
async fn the_memory_setting_sizes_the_limits() {
    let cluster = Cluster::start(PAWL, 1, &["--memory", "256mb"]).await;
    let mut http = cluster.client(0);
    let metrics = http.request("GET /_metrics").await.text;
    assert!(metrics.contains("pawl_memory_budget_bytes 268435456\n"), "{metrics}");

    let document = |mib: usize| format!(r#"{{"t":"{}"}}"#, "x".repeat((mib << 20) - 100));
    assert_eq!(http.request(&format!("PUT /i/_doc/1 {}", document(4))).await.status, 201);
    for request in [
        format!("PUT /i/_doc/2 {}", document(5)),
        format!("POST /i/_bulk {{\"index\":{{}}}}\n{}\n", document(5)),
        r#"POST /i/_update/1 {"script":"ctx._source.u = 'x'.repeat(1000)"}"#.into(),
    ] {
        let response = cluster.client(0).request(&request).await;
        assert!(response.text.contains("4194304"), "{:.300}", response.text);
    }
    let bulk = format!("POST /i/_bulk {}", " ".repeat(49 << 20));
    assert_eq!(http.request(&bulk).await.status, 413);
}
