//! Writes documents in bulks, each at its own version.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{Document, one_line, say};
use crate::remote::{PAUSES, Remote, is_passing};

/// The size at which a bulk takes no further document.
const BULK_BYTES: usize = 8 << 20;
/// The refusals that are told one by one.
const TOLD: u64 = 20;

/// Documents that are ready to be sent, each as the two lines of a bulk.
#[derive(Debug, Default)]
pub(super) struct Batch(Vec<String>);

impl Batch {
    /// A document without a version gets the first.
    pub fn add(&mut self, index: &str, document: &Document<'_>) {
        let Document { doc_type, id, routing, version, source, .. } = document;
        let action = json!({ "index": {
            "_index": index,
            "_type": doc_type.as_ref().filter(|name| *name != "_doc"),
            "_id": id,
            "routing": routing,
            "version": version.unwrap_or(1),
            "version_type": "external_gte",
        }});
        self.0.push(format!("{action}\n{}\n", one_line(source.get())));
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= 1000 || self.0.iter().map(String::len).sum::<usize>() >= BULK_BYTES
    }

    /// Adds to `refused` those that the cluster will not have, or has at a later version.
    pub fn load(self, target: &Remote, refused: &mut u64) -> Result<()> {
        let mut items = self.0.into_iter().peekable();
        while items.peek().is_some() {
            let mut bytes = 0;
            let next = || items.next_if(|_| bytes < BULK_BYTES).inspect(|item| bytes += item.len());
            load_bulk(std::iter::from_fn(next).collect(), target, refused)?;
        }
        Ok(())
    }
}

fn load_bulk(mut items: Vec<String>, target: &Remote, refused: &mut u64) -> Result<()> {
    const PATH: &str =
        "/_bulk?filter_path=items.*.status,items.*._index,items.*._id,items.*.error.reason";
    let mut pauses = PAUSES.into_iter();
    loop {
        let answer = target.ask("POST", PATH, &items.concat())?.json()?;
        let results = answer["items"]
            .as_array()
            .filter(|it| it.len() == items.len())
            .context("a bulk was not answered")?;
        let (mut results, mut cause) =
            (results.iter().map(|result| &result["index"]), &Value::Null);
        items.retain(|_| {
            let result = results.next().expect("their numbers are equal");
            match result["status"].as_u64().unwrap_or(0) as u16 {
                200 | 201 => {}
                status if is_passing(status) => cause = &result["error"]["reason"],
                _ => {
                    *refused += 1;
                    if *refused <= TOLD {
                        let index = result["_index"].as_str().unwrap_or_default();
                        say(
                            index,
                            format!("{} is refused: {}", result["_id"], result["error"]["reason"]),
                        );
                    }
                }
            }
            result["status"].as_u64().is_some_and(|status| is_passing(status as u16))
        });
        match pauses.next() {
            _ if items.is_empty() => return Ok(()),
            Some(pause) => std::thread::sleep(pause),
            None => bail!("the cluster takes no documents: {cause}"),
        }
    }
}
