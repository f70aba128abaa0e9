//! The bank workload, in which the total of all balances never changes.
//!
//! Its transactions have no condition that another client could falsify. So none may fail with a
//! conflict, and the only valid rejection is for lack of money.

use rand::RngExt;
use rand::seq::IteratorRandom;
use serde_json::{Map, Value, json};

use crate::http::NodeClients;
use crate::workload::client::Completion;
use crate::workload::{History, WorkloadClient};

pub(super) const ID_PREFIX: &str = "account-";
const ACCOUNTS: usize = 8;
/// This many accounts exist at first, and are never closed. The others come and go.
const PERMANENT_ACCOUNTS: usize = 5;
const OPENING_BALANCE: u64 = 100;
/// A search that matches all accounts.
pub const ACCOUNTS_QUERY: &str = r#""query":{"exists":{"field":"balance"}}"#;

/// Opens the receiving account if necessary, and closes the paying one if it may and is left empty.
const TRANSFER: &str = "assert ctx.from._source != null : 'no money'; \
    int amount = params.closes ? ctx.from._source.balance : params.amount; \
    assert ctx.from._source.balance >= amount : 'no money'; \
    if (ctx.to._source == null) { ctx.to._source = ['balance': 0] } \
    ctx.to._source.balance += amount; \
    if (params.closes) { ctx.from.op = 'delete' } else { ctx.from._source.balance -= amount }";
const ADD: &str =
    "ctx._source.balance += params.amount; assert ctx._source.balance >= 0 : 'no money'";

pub(super) fn ids() -> impl Iterator<Item = String> {
    (0..ACCOUNTS).map(id)
}

fn id(account: usize) -> String {
    format!("{ID_PREFIX}{account}")
}

/// Creates the accounts in the index `docs`.
pub async fn open_accounts(nodes: &mut NodeClients, history: &History) {
    let items = ids().take(PERMANENT_ACCOUNTS).map(|id| {
        format!(
            "{}\n{}\n",
            json!({ "create": { "_id": id } }),
            json!({ "balance": OPENING_BALANCE })
        )
    });
    let request = format!("POST /docs/_bulk?atomic=true&timeout=5s {}", items.collect::<String>());
    nodes.retry_with_headers(&request, &[("idempotency-key", "open")], |it| it.status == 200).await;
    history.record().has_accounts = true;
}

/// Checks the sources of all the accounts. A null stands for one that does not exist.
pub fn check_total<'a>(sources: impl Iterator<Item = &'a Value>) -> Result<(), String> {
    let balances: Vec<&Value> =
        sources.filter(|it| !it.is_null()).map(|it| &it["balance"]).collect();
    let total: Option<u64> = balances.iter().map(|it| it.as_u64()).sum();
    match total == Some(PERMANENT_ACCOUNTS as u64 * OPENING_BALANCE) {
        true => Ok(()),
        false => Err(format!("the balances {} have the wrong total", json!(balances))),
    }
}

impl WorkloadClient {
    pub(super) async fn bank_step(&mut self) {
        match self.rng.random_range(0..100) {
            0..35 => self.transfer_by_script().await,
            35..55 => self.transfer_by_bulk().await,
            55..65 => self.visit_account().await,
            65..78 => self.read_accounts().await,
            78..92 => self.search_accounts().await,
            92..96 => self.scroll_accounts().await,
            _ => self.search_accounts_at_point_in_time().await,
        }
    }

    /// Picks two different accounts among the first `count`.
    fn pick_accounts(&mut self, count: usize) -> [usize; 2] {
        let from = self.rng.random_range(0..count);
        [
            from,
            (0..count).filter(|it| *it != from).choose(&mut self.rng).expect("there are several"),
        ]
    }

    async fn transfer_by_script(&mut self) {
        let [from, to] = self.pick_accounts(ACCOUNTS);
        let closes = from >= PERMANENT_ACCOUNTS && self.rng.random();
        let body = json!({
            "documents": { "from": { "_id": id(from) }, "to": { "_id": id(to) } },
            "script": { "source": TRANSFER, "params": { "amount": self.rng.random_range(1..60), "closes": closes } },
        });
        self.transfer(&format!("POST /docs/_transaction? {body}")).await;
    }

    /// Pays the money in first, so that a lack of it must undo an earlier item.
    async fn transfer_by_bulk(&mut self) {
        let [from, to] = self.pick_accounts(PERMANENT_ACCOUNTS);
        let amount: i64 = self.rng.random_range(1..60);
        let items = [(to, amount), (from, -amount)].map(|(account, amount)| {
            let script = json!({ "source": ADD, "params": { "amount": amount } });
            format!(
                "{}\n{}\n",
                json!({ "update": { "_id": id(account) } }),
                json!({ "script": script })
            )
        });
        self.transfer(&format!("POST /docs/_bulk?atomic=true {}", items.concat())).await;
    }

    async fn transfer(&mut self, request: &str) {
        match self.send(request, &[]).await {
            Completion::Definite(json) if json["error"].is_null() => {
                self.history.count_coverage("transfers", 1)
            }
            Completion::Definite(json)
                if json["status"] == 400 && json.to_string().contains("no money") =>
            {
                self.history.count_coverage("transfers rejected for lack of money", 1)
            }
            Completion::Definite(json) => self.record_anomaly(request, &json),
            Completion::Rejected | Completion::Unknown => {}
        }
    }

    /// Rewrites an account with a plain update. If that overlapped a transfer, it would restore an
    /// old balance.
    async fn visit_account(&mut self) {
        let account = id(self.rng.random_range(0..PERMANENT_ACCOUNTS));
        let request = format!(
            "POST /docs/_update/{account}? {}",
            json!({ "doc": { "visitor": self.rng.random::<u16>() } })
        );
        if let Completion::Definite(json) = self.send(&request, &[]).await
            && !json["result"].is_string()
        {
            self.record_anomaly(&request, &json);
        }
    }

    async fn read_accounts(&mut self) {
        let documents: Map<_, _> = ids().map(|id| (id.clone(), json!({ "_id": id }))).collect();
        let request = format!("POST /docs/_transaction? {}", json!({ "documents": documents }));
        if let Completion::Definite(json) = self.send(&request, &[]).await {
            let found: Vec<Value> = ids().map(|id| json["documents"][id].clone()).collect();
            self.check_accounts("totals read by a transaction", &found);
        }
    }

    async fn search_accounts(&mut self) {
        if let Some(json) =
            self.search_hits(&format!("POST /docs/_search? {{{ACCOUNTS_QUERY}}}")).await
        {
            self.check_accounts("totals read by a search", hits(&json));
        }
    }

    async fn scroll_accounts(&mut self) {
        let mut request = format!("POST /docs/_search?scroll=5s&size=3 {{{ACCOUNTS_QUERY}}}");
        let mut found = Vec::new();
        while let Some(page) = self.search_hits(&request).await {
            if hits(&page).is_empty() {
                self.send(
                    &format!(
                        "DELETE /_search/scroll? {}",
                        json!({ "scroll_id": page["_scroll_id"] })
                    ),
                    &[],
                )
                .await;
                return self.check_accounts("totals read by a scroll", &found);
            }
            found.extend_from_slice(hits(&page));
            request = format!(
                "POST /_search/scroll? {}",
                json!({ "scroll": "5s", "scroll_id": page["_scroll_id"] })
            );
        }
    }

    async fn search_accounts_at_point_in_time(&mut self) {
        let Completion::Definite(opened) = self.send("POST /docs/_pit?keep_alive=2s", &[]).await
        else {
            return;
        };
        let request =
            format!(r#"POST /_search? {{{ACCOUNTS_QUERY},"pit":{{"id":{}}}}}"#, opened["id"]);
        if let Some(json) = self.search_hits(&request).await {
            self.check_accounts("totals read at a point in time", hits(&json));
        }
    }

    /// Checks the gets or hits of all accounts, and counts that as a `case` of the workload.
    fn check_accounts(&self, case: &'static str, found: &[Value]) {
        self.history.count_coverage(case, 1);
        let total = check_total(found.iter().map(|it| &it["_source"]));
        self.history.record().anomalies.extend(total.err().map(|it| format!("{case}: {it}")));
    }
}

fn hits(response: &Value) -> &[Value] {
    response["hits"]["hits"].as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_opening_total_passes() {
        let check = |balances: &[i64]| {
            let sources: Vec<Value> = balances.iter().map(|it| json!({ "balance": it })).collect();
            check_total(sources.iter().chain([&Value::Null])).is_ok()
        };
        assert!(check(&[499, 1]));
        assert!(!check(&[499]) && !check(&[501, -1]) && !check(&[]));
    }
}
