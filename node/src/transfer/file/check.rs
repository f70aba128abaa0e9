//! The first pass over a file, which checks every line and writes nothing.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use pawl_cluster::limits::ID_BYTES;
use prost::Message;
use serde_json::Value;

use super::action::Action;
use super::addresses::{Addresses, Effect};
use super::entry::{self, Entry};
use super::input::Input;
use crate::cli::ImportArgs;
use crate::http::validate;
use crate::remote::Remote;
use crate::transfer::plan::{Plan, aliases};
use crate::transfer::record::{DEFAULT_TYPE, Record, State, StateKind};
use crate::transfer::report::{Report, Severity};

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
    addresses: Addresses,
}

/// A document, a tombstone or a bulk action.
struct Write<'a> {
    doc_type: &'a str,
    id: &'a str,
    routing: Option<&'a str>,
    /// See [`Action::origin`].
    origin: &'a str,
    effect: Effect,
    /// Its source, or the `upsert` and `doc` of an update.
    sources: &'a [&'a str],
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
    aliases::check(&mut plans, target, report)?;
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
            addresses: Addresses::default(),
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
            Entry::Record(Record::State(state)) => self.take_state(number, &state)?,
            Entry::Record(Record::Document(document)) => {
                let write = Write {
                    doc_type: document.type_name(),
                    id: document.id.as_deref().unwrap_or_default(),
                    routing: document.routing.as_deref(),
                    origin: "",
                    effect: Effect::Document,
                    sources: &[document.source.get()],
                };
                self.check_write(write, number, report);
                self.plan.check_ttl(&document, report);
                self.expiring += u64::from(document.ttl_ms.is_some());
                self.plan.check_fractions(&document, report);
            }
            Entry::Action(action, body) => self.take_action(number, &action, body, report)?,
        }
        Ok(())
    }

    fn take_state(&mut self, number: u64, state: &State) -> Result<()> {
        let value = state.to_row()?.row.value.unwrap_or_default();
        if state.kind == StateKind::Tombstone {
            let stored = pawl_proto::Document::decode(value)?;
            let write = Write {
                doc_type: &state.doc_type,
                id: &state.id,
                routing: stored.routing.as_deref(),
                origin: "",
                effect: Effect::Tombstone,
                sources: &[],
            };
            self.add_address(&write, number);
        }
        Ok(())
    }

    fn take_action(
        &mut self,
        number: u64,
        action: &Action,
        body: Option<&str>,
        report: &mut Report,
    ) -> Result<()> {
        self.has_actions = true;
        let id = action.id.as_deref().unwrap_or_default();
        let mut line = action.to_json("key");
        line[action.verb]["_index"] = self.plan.index.as_str().into();
        // A faulty id is listed with the documents that would be refused.
        line[action.verb]["_id"] = "id".into();
        let in_update =
            validate::action(&line, body.unwrap_or_default()).map_err(|cause| anyhow!(cause))?;
        let sources = match action.verb {
            "update" => in_update.iter().map(|it| str::from_utf8(it)).collect::<Result<_, _>>()?,
            _ => Vec::from_iter(body),
        };
        let routing = action.routing();
        let write = Write {
            doc_type: action.type_name(),
            id,
            routing: routing.as_deref(),
            origin: &action.origin,
            effect: if action.has_body() { Effect::Write } else { Effect::Delete },
            sources: &sources,
        };
        self.check_write(write, number, report);
        Ok(())
    }

    fn check_write(&mut self, write: Write<'_>, number: u64, report: &mut Report) {
        self.add_address(&write, number);
        let Write { doc_type, id, routing, sources, .. } = write;
        if doc_type != DEFAULT_TYPE && self.mapping.is_none() {
            let message = "GET /index/_doc/id finds no document of another type, unless you add \
                           --drop-types. These types are kept";
            report.add_item(Severity::Notice, &self.plan.index, message, doc_type);
        }
        let fault = if id.is_empty() || id.len() > ID_BYTES {
            Err(format!("an id must have 1 to {ID_BYTES} bytes"))
        } else if routing.is_none() && self.plan.requires_routing(doc_type) {
            Err("it needs a routing value".into())
        } else {
            sources.iter().try_for_each(|source| self.plan.check_source(doc_type, source))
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

    fn add_address(&mut self, write: &Write<'_>, number: u64) {
        let Write { doc_type, id, routing, origin, effect, .. } = *write;
        let routing = routing.filter(|it| !it.is_empty()).unwrap_or(id);
        let address = format!("{:?} {doc_type:?} {id}", self.plan.shard(doc_type, routing));
        self.addresses.add(number, &address, &format!("{origin} {routing}"), effect);
    }

    fn finish(&mut self, report: &mut Report) {
        let index = self.plan.index.as_str();
        if self.open_exports > 0 {
            report.add(Severity::Loss, index, "its export is cut short. Export it again");
        }
        std::mem::take(&mut self.addresses).collisions(|first, second| {
            let message = "documents have the same id, so one would replace or delete the other. \
                           Remove or rename one";
            report.add_item(Severity::Loss, index, message, format!("lines {first} and {second}"));
        });
    }
}
