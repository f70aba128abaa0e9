//! A MongoDB replica set of three. A transfer is a transaction of two updates with majority write
//! concern, which the driver retries after a conflict.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{FutureExt, TryStreamExt};
use mongodb::bson::{Document, doc};
use mongodb::{Client, ClientSession, Collection};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::load::{self, BALANCE, Round, Transfer};
use crate::server::{self, Server};

pub struct Mongo {
    client: Client,
    _servers: Vec<Server>,
    _directory: TempDir,
}

impl Mongo {
    pub async fn start(programs: &Path) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let mut hosts = Vec::new();
        let mut servers = Vec::new();
        for number in 0..3 {
            let port = server::free_port()?.to_string();
            let data = directory.path().join(number.to_string());
            std::fs::create_dir(&data)?;
            let mut command = Command::new(programs.join("mongod"));
            command.args(["--replSet", "bench", "--bind_ip", "127.0.0.1", "--port", &port]);
            command.args(["--nounixsocket", "--quiet", "--slowms", "60000", "--dbpath"]).arg(&data);
            servers.push(Server::start(&mut command, &data.with_extension("log"), Signal::KILL)?);
            hosts.push(format!("127.0.0.1:{port}"));
        }

        let members =
            (0..).zip(&hosts).map(|(id, host): (i32, _)| doc! { "_id": id, "host": host });
        let config = doc! { "_id": "bench", "members": members.collect::<Vec<_>>() };
        let first =
            Client::with_uri_str(format!("mongodb://{}/?directConnection=true", hosts[0])).await?;
        let initiate = doc! { "replSetInitiate": config };
        server::wait_until(async || {
            Ok(first.database("admin").run_command(initiate.clone()).await?)
        })
        .await?;

        let options = "replicaSet=bench&w=majority&journal=true&maxPoolSize=100";
        let client =
            Client::with_uri_str(format!("mongodb://{}/?{options}", hosts.join(","))).await?;
        Ok(Self { client, _servers: servers, _directory: directory })
    }

    fn accounts(&self) -> Collection<Document> {
        self.client.database("bench").collection("accounts")
    }

    pub async fn open_accounts(&self, accounts: i32) -> Result<()> {
        self.accounts().drop().await?;
        self.accounts()
            .insert_many((1..=accounts).map(|id| doc! { "_id": id, "balance": BALANCE }))
            .await?;
        Ok(())
    }

    pub async fn run(&self, accounts: i32, clients: usize, duration: Duration) -> Result<Round> {
        let collection = self.accounts();
        let sessions = (0..clients).map(|_| self.client.start_session().into_future());
        let transfer = async |session: &mut ClientSession, transfer: Transfer| {
            let is_paid = session
                .start_transaction()
                .and_run((&collection, transfer), |session, (collection, transfer)| {
                    update_both(session, collection, *transfer).boxed()
                })
                .await?;
            ensure!(is_paid, "an account has run out of money");
            Ok(())
        };
        let round = load::run(try_join_all(sessions).await?, accounts, duration, transfer).await?;

        let sum = doc! { "$group": { "_id": null, "total": { "$sum": "$balance" } } };
        let total = collection.aggregate([sum]).await?.try_next().await?.context("no accounts")?;
        load::check_total(total.get_i64("total")?, accounts).map(|()| round)
    }
}

/// Returns whether the paying account had enough money.
async fn update_both(
    session: &mut ClientSession,
    accounts: &Collection<Document>,
    Transfer { from, to, amount }: Transfer,
) -> mongodb::error::Result<bool> {
    let payer = doc! { "_id": from, "balance": { "$gte": amount } };
    let paid = accounts.update_one(payer, doc! { "$inc": { "balance": -amount } });
    if paid.session(&mut *session).await?.modified_count == 0 {
        return Ok(false);
    }
    let received = accounts.update_one(doc! { "_id": to }, doc! { "$inc": { "balance": amount } });
    received.session(session).await.map(|_| true)
}
