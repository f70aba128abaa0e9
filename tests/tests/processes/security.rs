//! TLS, credentials and privileges. `transcripts/accounts.txt` covers what each role may do to an
//! index.

use std::path::Path;
use std::process::Stdio;

use pawl_proto::{Hello, WIRE_FORMAT};
use pawl_tests::http::{HttpClient, basic_auth};
use pawl_tests::process::{Cluster, client, free_port};
use pawl_tests::secrets::{PASSWORD, Secrets};
use prost::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::{PAWL, run_command, wait_for_log};

/// Every route, as `(privilege for GET and HEAD, privilege for other methods, paths)`. Each
/// privilege is the lowest that suffices.
const ROUTES: [(&str, &str, &str); 12] = [
    (
        "login",
        "login",
        "/ /_security/_authenticate /_security/user/_password /_tasks /_tasks/a:1 /_tasks/_cancel \
        /_tasks/a:1/_cancel /_reindex/a:1/_rethrottle /_ilm/policy/p /_license /_xpack/license",
    ),
    (
        "cluster read",
        "cluster admin",
        "/_cluster/health /_cluster/health/i /_cluster/settings /_template/t \
        /_index_template/t /_component_template/t \
        /_nodes /_nodes/n1 /_nodes/n1/http /_nodes/stats /_nodes/n1/stats /_scripts/s /_scripts/groovy/s \
        /_cluster/stats /_cluster/state/nodes /_metrics /_overview /_ui /_ui/page.js",
    ),
    (
        "cluster admin",
        "cluster admin",
        "/_security/user /_security/user/u /_security/user/u/_password \
        /_security/role /_security/role/r /_security/api_key /_backup /_backup/1/0 /_restore /_restore/1/locks \
        /_dev/n1/kill /_cluster/state /_cluster/state/nodes,metadata",
    ),
    ("indices read", "indices write", "/i/_doc/1 /i/t/1"),
    (
        "indices write",
        "indices write",
        "/i/_doc /i/t /i/_create/1 /i/_update/1 /i/t/1/_create /i/t/1/_update \
        /_bulk /i/_bulk /i/t/_bulk /i/_update_by_query /i/t/_delete_by_query /_reindex",
    ),
    (
        "indices read",
        "indices read",
        "/_mget /i/_mget /i/t/_mget /_search /_all/_search /i/t/_search /_msearch \
        /i/_msearch /_count /i/_count /_search/scroll /_search/scroll/x /_pit /i/_pit /i/_search/point_in_time \
        /_field_caps /i/_analyze /_refresh /i/_refresh /i/_changes \
        /_transaction /i/_transaction /i/t/_transaction",
    ),
    (
        "indices read",
        "indices admin",
        "/i /_settings /i/_settings /_mapping /i/_mappings /i/t/_mapping /_alias \
        /_aliases /i/_alias/a",
    ),
    (
        "indices read",
        "cluster admin",
        "/i/_source/1 /i/t/1/_source /_data_stream /_data_stream/i /_stats /i/_stats/docs \
        /_segments /i/_segments",
    ),
    ("indices admin", "indices admin", "/i/_import /_flush /i/_forcemerge"),
    ("indices admin", "indices admin", "/a/_rollover /i/_block/write"),
    (
        "cluster read",
        "cluster read",
        "/_cat/nodes /_cat/shards/i /_index_template/_simulate /_index_template/_simulate_index/i",
    ),
    ("locks read", "locks write", "/_lock /_lock/l"),
];

async fn create_api_key(cluster: &Cluster, body: Value) -> (Value, HttpClient) {
    let created = cluster.client(0).request(&format!("POST /_security/api_key {body}")).await;
    let header = format!("ApiKey {}", created.json["encoded"].as_str().expect(&created.text));
    (created.json, cluster.client(0).with_authorization(Some(header)))
}

/// Returns clients for two API keys. The first has every privilege except `privilege` and those
/// that imply it. The second has only `privilege`.
async fn keys_without_and_with(cluster: &Cluster, privilege: &str) -> [HttpClient; 2] {
    let (scope, level) = privilege.split_once(' ').unwrap_or_default();
    let below = match (scope, level) {
        (_, "read") => None,
        ("cluster", _) | (_, "write") => Some("read"),
        _ => Some("write"),
    };
    let role = |own: Option<&str>, others: Option<&str>| {
        let levels = |name| Vec::from_iter(if name == scope { own } else { others });
        let on_all = |name| json!([{ "names": "*", "privileges": levels(name) }]);
        let role = json!({ "cluster": levels("cluster"), "indices": on_all("indices"), "locks": on_all("locks") });
        json!({ "name": "k", "role_descriptors": { "r": role } })
    };
    [
        create_api_key(cluster, role(below, Some("admin"))).await.1,
        create_api_key(cluster, role(Some(level), None)).await.1,
    ]
}

#[tokio::test]
async fn every_route_rejects_a_caller_without_credentials_and_a_role_without_the_privilege() {
    let cluster = Cluster::start_secure(PAWL, 1, &[]).await;
    let renewals = [("locks write", "locks write", "/_lock/_renew /_lock/l/_renew")];
    let routes = || ROUTES.iter().chain(&renewals);
    let literals =
        include_str!("../../../node/src/http/wire/resource.rs").split('"').skip(1).step_by(2);
    for segment in literals.filter(|it| it.starts_with('_') && !it.contains(' ')) {
        assert!(
            routes().any(|it| it.2.split(['/', ' ']).any(|it| it == segment)),
            "no path in ROUTES has {segment}"
        );
    }
    let mut unauthenticated = [None, Some("ApiKey bm86a2V5".into()), Some("Bearer x".into())]
        .map(|header| cluster.client(0).with_authorization(header));
    for (for_reads, for_others, paths) in routes() {
        for (privilege, methods) in
            [(for_reads, &["GET", "HEAD"][..]), (for_others, &["PUT", "POST", "DELETE"])]
        {
            let [mut without, mut with] = keys_without_and_with(&cluster, privilege).await;
            for (path, method) in
                paths.split(' ').flat_map(|path| methods.iter().map(move |it| (path, it)))
            {
                // The unknown parameter stops an authorised request from having any effect.
                let request = format!("{method} {path}?unknown");
                for unauthenticated_client in &mut unauthenticated {
                    let response = unauthenticated_client.request(&request).await;
                    assert!(
                        response.status == 401 && response.headers.contains_key("www-authenticate"),
                        "{request}"
                    );
                }
                assert!(
                    *privilege == "login" || without.request(&request).await.status == 403,
                    "{request}"
                );
                assert!(
                    matches!(with.request(&request).await.status, 200 | 400 | 404 | 405),
                    "{request}"
                );
            }
        }
    }
    assert_eq!(unauthenticated[0].request("GET /metrics").await.status, 401);
    assert!(
        client(cluster.address(0)).send("GET /", &[]).await.is_err(),
        "it responds without TLS"
    );
    for (site, path, status) in
        [("cross-site", "/", 403), ("same-site", "/", 403), ("cross-site", "/_ui", 200)]
    {
        let response =
            cluster.client(0).send(&format!("GET {path}"), &[("sec-fetch-site", site)]).await;
        assert_eq!(response.unwrap().status, status);
    }
}

#[tokio::test]
async fn a_key_is_limited_by_its_roles_and_expiry_and_no_secret_is_logged_or_stored() {
    let mut cluster = Cluster::start_secure(PAWL, 3, &["--log", "trace"]).await;
    let mut admin = cluster.client(1);
    for (index, status) in [("mine", 201), ("theirs", 201), ("mine", 409), ("theirs", 409)] {
        assert_eq!(
            admin.request(&format!("PUT /{index}/_create/{index}-id {{}}")).await.status,
            status
        );
    }
    let role =
        json!({ "cluster": ["monitor"], "index": [{ "names": ["mine"], "privileges": ["read"] }] });
    let (created, mut limited) =
        create_api_key(&cluster, json!({ "name": "app", "role_descriptors": { "r": role } })).await;
    let scroll = admin.request("GET /theirs/_search?scroll=1m").await.json["_scroll_id"].clone();
    let pit = admin.request("POST /theirs/_pit?keep_alive=1m").await.json["id"].clone();
    let next_page = format!("POST /_search/scroll {}", json!({ "scroll_id": scroll }));
    for request in [&next_page, &format!("POST /_search {}", json!({ "pit": { "id": pit } }))] {
        assert_eq!(limited.request(request).await.status, 403, "{request}");
    }
    limited.request(&next_page.replace("POST", "DELETE")).await;
    assert_eq!(admin.request(&next_page).await.status, 200);
    let overview = limited.request("GET /_overview").await.text;
    assert!(overview.contains("mine-id") && !overview.contains("theirs-id"));

    let (_, mut expired) =
        create_api_key(&cluster, json!({ "name": "brief", "expiration": "0s" })).await;
    assert!(expired.request("GET /").await.text.contains("has expired"));
    for password in ["a-wrong-secret", PASSWORD] {
        let mut wrong_user = cluster.client(2).with_authorization(basic_auth(password, password));
        assert_eq!(wrong_user.request("GET /").await.status, 401);
    }
    admin
        .request(r#"PUT /_security/user/u {"password":"the-users-secret","roles":["read"]}"#)
        .await;
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_eq!(limited.request("GET /mine/_doc/mine-id").await.status, 200);
    let gone = cluster.client(2).request(r#"DELETE /_security/api_key {"name":"app"}"#).await.json;
    assert_eq!(gone["invalidated_api_keys"], json!([created["id"]]));
    assert_eq!(limited.request("GET /").await.status, 401);

    let header = basic_auth("admin", PASSWORD).unwrap();
    let key_secrets = ["api_key", "encoded"].map(|it| created[it].as_str().unwrap());
    for node in 0..3 {
        let journal =
            std::fs::read(cluster.data_dir(node).join("journal/000000000001.segment")).unwrap();
        let persisted = cluster.log(node) + &String::from_utf8_lossy(&journal);
        for secret in [PASSWORD, &header[6..], "a-wrong-secret", "the-users-secret"]
            .iter()
            .chain(&key_secrets)
        {
            assert!(!persisted.contains(secret), "n{node} has logged or stored {secret}");
        }
    }
}

/// Starts a node that tries to join through `member`. Returns the log line in which it reports why
/// it is still waiting.
async fn join_failure(member: &str, flags: &[String]) -> String {
    let (data, mut node) = (tempfile::tempdir().unwrap(), Command::new(PAWL));
    node.args([
        "node",
        "--name",
        "stranger",
        "--http",
        "127.0.0.1:0",
        "--transport",
        "127.0.0.1:0",
    ]);
    node.args(["--join", member, "--data"]).arg(data.path()).args(flags);
    let mut node = node.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(node.stderr.take().unwrap()).lines();
    loop {
        match lines.next_line().await.unwrap().expect("the joining node keeps running") {
            line if line.contains("waiting for") => return line,
            _ => {}
        }
    }
}

#[tokio::test]
async fn only_a_node_with_a_certificate_of_the_clusters_authority_joins() {
    let mut cluster = Cluster::start_secure(PAWL, 1, &[]).await;
    let nodes = cluster.client(0).request("GET /_nodes").await.json;
    let member = nodes["nodes"].as_object().unwrap().values().next().unwrap()["transport_address"]
        .as_str()
        .unwrap();
    // `trusting` trusts this cluster's certificate authority as well as its own, so only the member
    // can reject that handshake.
    let (foreign, trusting) =
        (Secrets::generate(Path::new(PAWL)), Secrets::generate(Path::new(PAWL)));
    let both = [&trusting, cluster.secrets()].map(|it| std::fs::read(it.ca_cert()).unwrap());
    std::fs::write(trusting.ca_cert(), both.concat()).unwrap();
    let flags = [foreign.flags(), trusting.flags()];
    let (_, foreign, trusting) = tokio::join!(
        join_failure(member, &[]),
        join_failure(member, &flags[0]),
        join_failure(member, &flags[1])
    );
    assert!(
        foreign.contains("UnknownIssuer") && trusting.contains("UnknownCA"),
        "{foreign}\n{trusting}"
    );

    let mut anonymous = cluster.secrets().network().connect(member).await.unwrap();
    let hello = Hello { format: WIRE_FORMAT, ..Hello::default() }.encode_to_vec();
    anonymous.write_all(&[&(hello.len() as u32).to_be_bytes(), &hello[..]].concat()).await.ok();
    assert!(anonymous.read_u8().await.is_err(), "a peer without a certificate got a Hello");
    assert_eq!(cluster.cat("nodes").await.len(), 1);

    let joiner = cluster.reserve_node();
    cluster.start_node(joiner);
    cluster.wait_until_green().await;
    assert_eq!(cluster.cat("nodes").await.len(), 2);
}

#[tokio::test]
async fn a_node_of_another_cluster_stays_out_even_with_a_certificate() {
    let (mut ours, mut theirs) =
        (Cluster::start_secure(PAWL, 1, &[]).await, Cluster::start(PAWL, 1, &[]).await);
    theirs.kill(0);
    let (stray, flags) = (ours.reserve_node(), ours.command(1));
    let mut node = Command::new(PAWL);
    node.args(flags.get_args().map(|it| match it {
        _ if it == "n1" => "n0".into(),
        _ if it == ours.data_dir(stray) => theirs.data_dir(0).into_os_string(),
        it => it.to_owned(),
    }));
    let mut node =
        node.stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(node.stderr.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().contains("is in another cluster") {}
    assert_eq!(ours.cat("nodes").await.len(), 1);
}

#[tokio::test]
async fn a_node_that_has_not_received_the_users_admits_nobody() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    cluster.client(0).request("PUT /i/_doc/1 {}").await;
    cluster
        .client(0)
        .request(r#"PUT /_security/user/u {"password":"secret","roles":["admin"]}"#)
        .await;
    let joiner = cluster.reserve_node();
    cluster.kill(0);
    cluster.start_node(joiner);
    wait_for_log(&cluster, joiner, "serves").await;
    let mut early = cluster.client(joiner);
    let (response, ()) =
        tokio::join!(early.request("GET /i/_doc/1"), async { cluster.start_node(0) });
    assert_eq!(response.status, 401);
}

#[tokio::test]
async fn a_node_that_missed_the_first_user_lets_nobody_create_another() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let user =
        |name| format!(r#"PUT /_security/user/{name} {{"password":"secret","roles":["admin"]}}"#);
    cluster.kill(2);
    assert_eq!(cluster.client(0).request(&user("first")).await.status, 200);
    (0..2).for_each(|node| cluster.kill(node));
    cluster.start_node(2);
    crate::retry_until(&cluster, "GET /_overview", |it| it.status == 200).await;
    let (mut behind, request) = (cluster.client(2), user("second"));
    let (response, ()) = tokio::join!(behind.request(&request), async { cluster.start_node(0) });
    assert_eq!(response.status, 401);
}

#[tokio::test]
async fn a_node_reports_what_its_security_configuration_lacks() {
    let (secrets, other) = (Secrets::generate(Path::new(PAWL)), Secrets::generate(Path::new(PAWL)));
    let ([cert, key, authority, password], [_, other_key, other_authority, _]) =
        (secrets.flags(), other.flags());
    // The node rejects the exposed address before it listens on it.
    let (exposed, local) = ("--http=0.0.0.0:0", "--http=127.0.0.1:0");
    let elsewhere = format!("--advertise-transport=db9.invalid:{}", free_port());
    for (flags, reason) in [
        (vec![exposed, &password], "needs TLS (--tls-cert, from `pawl certs`), or --insecure"),
        (vec![exposed, &cert, &key, &authority], "needs credentials"),
        (vec![local, &cert, &key], "--tls-ca"),
        (vec![local, &cert, &other_key, &authority], "is not the key of its certificate"),
        (vec![local, &cert, &key, &other_authority], "UnknownIssuer"),
        (vec![local, &cert, &key, &authority, &elsewhere], "not valid for name \"db9.invalid\""),
        (vec![local, "--reset-admin"], "needs --admin-password-file"),
    ] {
        let mut node = Command::new(PAWL);
        let (status, output) = run_command(
            node.args(["node", "--transport=127.0.0.1:0", "--data"])
                .arg(secrets.file("data"))
                .args(flags),
        )
        .await;
        assert!(status != 0 && output.contains(reason), "{output}");
    }
    let run_certs = async |more: &[&str]| {
        run_command(Command::new(PAWL).args(["certs", "--out"]).arg(secrets.file("")).args(more))
            .await
    };
    let before = std::fs::read(secrets.ca_cert()).unwrap();
    assert!(run_certs(&["node=db1"]).await.1.contains("--renew replaces it"));
    assert!(run_certs(&["new=no host"]).await.1.contains("is not a valid host name"));
    assert!(run_certs(&["--renew", "node=db1:9300, [::2]:9300"]).await.1.contains("for db1, ::2,"));
    assert_eq!(std::fs::read(secrets.ca_cert()).unwrap(), before);
}

#[tokio::test]
async fn a_lost_password_is_reset_only_on_request_and_the_commands_accept_credentials() {
    let mut cluster = Cluster::start_secure(PAWL, 1, &[]).await;
    let dump = cluster.secrets().file("dump").display().to_string();
    cluster.client(0).request("PUT /i/_doc/1 {}").await;
    for command in [
        &["status"][..],
        &["lock", "l", "true"],
        &["export", "-o", &dump],
        &["import", &dump, "-i", "j"],
    ] {
        let (status, output) = run_command(&mut cluster.cli(command)).await;
        assert_eq!(status, 0, "{output}");
    }
    assert_eq!(cluster.client(0).request("GET /j/_doc/1").await.status, 200);
    cluster.client(0).request(r#"POST /_security/user/_password {"password":"forgotten"}"#).await;
    cluster.kill(0);
    cluster.start_node(0);
    let mut changed = pawl_tests::http::NodeClients(vec![
        cluster.client(0).with_authorization(basic_auth("admin", "forgotten")),
    ]);
    assert_eq!(
        changed.retry_until("GET /_cluster/health", |it| it.status != 503).await.status,
        200
    );
    let (status, output) = run_command(&mut cluster.cli(&["status"])).await;
    assert!(status == 1 && output.contains("401") && !output.contains(PASSWORD), "{output}");
    cluster.kill(0);
    let _node = Command::from(cluster.command(0))
        .arg("--reset-admin")
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    crate::retry_until(&cluster, "GET /", |it| it.status == 200).await;
}
