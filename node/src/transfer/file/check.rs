//! The first pass over a file, which checks every line and writes nothing.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use pawl_cluster::limits::ID_BYTES;
use pawl_cluster::shard_of;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::entry::{self, Entry};
use super::input::Input;
use crate::cli::ImportArgs;
use crate::remote::Remote;
use crate::transfer::plan::{Plan, aliases};
use crate::transfer::record::{DEFAULT_TYPE, Document, Record};
use crate::transfer::report::{Report, Severity};

/// The low bits of an entry in [`Checked::addresses`], which hold its line number.
const LINE_BITS: u32 = 40;

/// What a file has for one index.
pub(super) struct Checked {
    pub plan: Plan,
    pub has_actions: bool,
    /// The documents with a ttl.
    pub expiring: u64,
    /// The mapping of the file's first definition, if it has one.
    mapping: Option<Value>,
    /// The exports that have begun and not ended.
    open_exports: u64,
    /// For each document, a hash of its shard, type and id above its line number.
    addresses: Vec<u128>,
}

/// A document or a bulk action.
struct Write<'a> {
    doc_type: &'a str,
    id: &'a str,
    has_routing: bool,
    /// What an update stores is not known beforehand.
    source: Option<&'a str>,
}

pub(super) fn run(
    args: &ImportArgs,
    input: &Input,
    target: &Remote,
    report: &mut Report,
) -> Result<BTreeMap<String, Checked>> {
    let mut indices = BTreeMap::<String, Checked>::new();
    entry::each(input, args, "check", |index, number, entry| {
        if !indices.contains_key(index) {
            indices.insert(index.into(), Checked::new(args, target, index, &entry, report)?);
        }
        indices.get_mut(index).expect("it was just inserted").take(number, entry, report)
    })?;
    ensure!(!indices.is_empty(), "{} is empty", input.name);
    for checked in indices.values_mut() {
        checked.finish(report);
        if !args.add {
            checked.plan.check_is_empty(target, &input.origin, report)?;
        }
    }
    let mut plans: Vec<&mut Plan> = indices.values_mut().map(|it| &mut it.plan).collect();
    aliases::check(&mut plans, target, &Value::Null, report)?;
    Ok(indices)
}

impl Checked {
    fn new(
        args: &ImportArgs,
        target: &Remote,
        index: &str,
        first: &Entry<'_>,
        report: &mut Report,
    ) -> Result<Self> {
        let definition = match first {
            Entry::Definition { definition, .. } => Some(definition),
            _ => None,
        };
        Ok(Self {
            plan: Plan::new(
                target,
                index,
                definition.unwrap_or(&Value::Null),
                args.drop_types,
                report,
            )?,
            has_actions: false,
            expiring: 0,
            mapping: definition.map(|it| it["mappings"].clone()),
            open_exports: 0,
            addresses: Vec::new(),
        })
    }

    fn take(&mut self, number: u64, entry: Entry<'_>, report: &mut Report) -> Result<()> {
        match entry {
            Entry::Definition { definition, has_end, is_renamed } => {
                self.open_exports += u64::from(has_end);
                if is_renamed {
                    self.plan.drop_aliases(report);
                }
                if self.mapping.as_ref() != Some(&definition["mappings"]) {
                    let message = "only a definition on an index's first line is used. Import into separate \
                                   indices, or create this one first. Other mappings would be ignored on lines";
                    report.add_item(Severity::Change, &self.plan.index, message, number);
                }
            }
            Entry::End => self.open_exports = self.open_exports.saturating_sub(1),
            Entry::Record(Record::State(state)) => drop(state.to_row()?),
            Entry::Record(Record::Document(document)) => {
                let write = Write {
                    doc_type: document.type_name(),
                    id: document.id.as_deref().unwrap_or_default(),
                    has_routing: document.routing.is_some(),
                    source: Some(document.source.get()),
                };
                self.check_write(write, number, report);
                self.plan.check_ttl(&document, report);
                self.expiring += u64::from(document.ttl_ms.is_some());
                self.addresses.push(self.address(&document) | u128::from(number));
            }
            Entry::Action(action, body) => {
                self.has_actions = true;
                let write = Write {
                    doc_type: action.type_name(),
                    id: action.id.as_deref().unwrap_or_default(),
                    has_routing: action.has_routing(),
                    source: body.filter(|_| action.verb != "update"),
                };
                self.check_write(write, number, report);
            }
        }
        Ok(())
    }

    fn check_write(&mut self, write: Write<'_>, number: u64, report: &mut Report) {
        let Write { doc_type, id, has_routing, source } = write;
        if doc_type != DEFAULT_TYPE && self.mapping.is_none() {
            let message = "GET /index/_doc/id finds no document of another type, unless you add \
                           --drop-types. These types are kept";
            report.add_item(Severity::Notice, &self.plan.index, message, doc_type);
        }
        let fault = match source {
            _ if id.is_empty() || id.len() > ID_BYTES => {
                Err(format!("an id must have 1 to {ID_BYTES} bytes"))
            }
            _ if !has_routing && self.plan.requires_routing(doc_type) => {
                Err("it needs a routing value".into())
            }
            Some(source) => self.plan.check_source(doc_type, source),
            None => Ok(()),
        };
        if let Err(cause) = fault {
            let message = "Pawl would refuse these documents. Correct them, or the mapping";
            report.add_item(
                Severity::Loss,
                &self.plan.index,
                message,
                format!("{id:?} on line {number} ({cause})"),
            );
        }
    }

    fn address(&self, document: &Document<'_>) -> u128 {
        let id = document.id.as_deref().unwrap_or_default();
        let shard = shard_of(document.routing.as_deref().unwrap_or(id), self.plan.shards());
        let digest = Sha256::digest(format!("{shard} {:?} {id}", document.type_name()));
        u128::from_be_bytes(*digest.first_chunk().expect("it has 32 bytes")) << LINE_BITS
    }

    fn finish(&mut self, report: &mut Report) {
        let index = self.plan.index.as_str();
        if self.open_exports > 0 {
            report.add(Severity::Loss, index, "its export is cut short. Export it again");
        }
        let mut addresses = std::mem::take(&mut self.addresses);
        addresses.sort_unstable();
        for pair in addresses.windows(2).filter(|it| it[0] >> LINE_BITS == it[1] >> LINE_BITS) {
            let [first, second] = [pair[0], pair[1]].map(|it| it % (1 << LINE_BITS));
            let message =
                "documents have the same id, so one would replace the other. Remove or rename one";
            report.add_item(Severity::Loss, index, message, format!("lines {first} and {second}"));
        }
    }
}
