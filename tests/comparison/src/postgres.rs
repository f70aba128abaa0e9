//! A PostgreSQL primary with two synchronous standbys. A transfer is one prepared call of a stored
//! procedure, which locks both accounts in order and so never has to be retried.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, Statement};

use crate::load::{self, BALANCE, Round, Transfer};
use crate::server::{self, Server};

/// The id of the user `nobody`, as whom the servers run if this program runs as root.
const NOBODY: u32 = 65534;
const STANDBYS: [&str; 2] = ["one", "two"];
const SETTINGS: &str = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= \
    -c shared_buffers=256MB -c max_wal_size=4GB";
const PROCEDURE: &str = "
    CREATE OR REPLACE PROCEDURE transfer(payer int, payee int, amount bigint) LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM FROM accounts WHERE id IN (payer, payee) ORDER BY id FOR UPDATE;
        UPDATE accounts SET balance = balance - amount WHERE id = payer AND balance >= amount;
        ASSERT FOUND;
        UPDATE accounts SET balance = balance + amount WHERE id = payee;
    END $$";

pub struct Postgres {
    port: u16,
    _servers: Vec<Server>,
    _directory: TempDir,
}

impl Postgres {
    pub async fn start(programs: &Path) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let user = rustix::process::geteuid().is_root().then_some(NOBODY);
        chown(directory.path(), user, user)?;
        let command = |program: &str, data: &str| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(directory.path()).args(["-D", data]);
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };
        let serve = |name: &str, port: u16, setting: &str| {
            let mut command = command("postgres", name);
            command.args(["-p", &port.to_string(), "-c", setting]).args(SETTINGS.split(' '));
            Server::start(&mut command, &directory.path().join(format!("{name}.log")), Signal::INT)
        };

        let port = server::free_port()?;
        server::output(command("initdb", "primary").args(["--auth=trust", "--username=bench"]))?;
        let synchronous = format!("synchronous_standby_names=FIRST 2 ({})", STANDBYS.join(", "));
        let mut servers = vec![serve("primary", port, &synchronous)?];
        let client = server::wait_until(async || connect(port).await).await?;
        for name in STANDBYS {
            let source = format!("host=127.0.0.1 port={port} user=bench application_name={name}");
            server::output(
                command("pg_basebackup", name).args(["-R", "-c", "fast", "-d", &source]),
            )?;
            servers.push(serve(name, server::free_port()?, "hot_standby=on")?);
        }

        let count = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
        server::wait_until(async || {
            let standbys: i64 = client.query_one(count, &[]).await?.get(0);
            ensure!(standbys == 2, "PostgreSQL has {standbys} synchronous standbys");
            Ok(())
        })
        .await?;
        Ok(Self { port, _servers: servers, _directory: directory })
    }

    pub async fn open_accounts(&self, accounts: i32) -> Result<()> {
        let client = connect(self.port).await?;
        let statements = format!(
            "DROP TABLE IF EXISTS accounts;
             CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL) WITH (fillfactor = 80);
             INSERT INTO accounts SELECT generate_series(1, {accounts}), {BALANCE};
             ANALYZE accounts; {PROCEDURE}"
        );
        Ok(client.batch_execute(&statements).await?)
    }

    pub async fn run(&self, accounts: i32, clients: usize, duration: Duration) -> Result<Round> {
        let prepare = async |_| {
            let client = connect(self.port).await?;
            let call = client.prepare("CALL transfer($1, $2, $3)").await?;
            anyhow::Ok((client, call))
        };
        let transfer = async |(client, call): &mut (Client, Statement), transfer: Transfer| {
            client.execute(call, &[&transfer.from, &transfer.to, &transfer.amount]).await?;
            Ok(())
        };
        let clients = try_join_all((0..clients).map(prepare)).await?;
        let round = load::run(clients, accounts, duration, transfer).await?;

        let client = connect(self.port).await?;
        let total = client.query_one("SELECT sum(balance)::bigint FROM accounts", &[]).await?;
        load::check_total(total.get(0), accounts).map(|()| round)
    }
}

async fn connect(port: u16) -> Result<Client> {
    let config = format!("host=127.0.0.1 port={port} user=bench dbname=postgres");
    let (client, connection) = tokio_postgres::connect(&config, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
