//! Checks every line of a file against the planned indices, without writing anything.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use pawl_cluster::limits::MAX_ID_BYTES;
use prost::Message;
use serde_json::Value;

use super::action::BulkAction;
use super::collisions::{CollisionDetector, LineEffect};
use super::input::Input;
use super::parser::{self, ParsedLine};
use crate::cli::ImportArgs;
use crate::commands::transfer::plan::{ImportPlan, aliases};
use crate::commands::transfer::record::{DEFAULT_TYPE, StateRow, StateRowKind, TransferRecord};
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::http::validate;
use crate::remote::RemoteCluster;

/// The plan for one index, and what the check found in the file's lines for it.
pub(super) struct CheckedIndex {
    pub plan: ImportPlan,
    pub has_actions: bool,
    /// The number of documents that have a ttl.
    pub expiring: u64,
    /// The mapping from the index's first line, if that line is a definition.
    mapping: Option<Value>,
    /// The number of exports whose definition has been read, but not yet their end marker.
    open_exports: u64,
    collisions: CollisionDetector,
}

/// A document, a tombstone or a bulk action.
struct DocumentWrite<'a> {
    doc_type: &'a str,
    id: &'a str,
    routing: Option<&'a str>,
    /// See [`BulkAction::origin`].
    origin: &'a str,
    effect: LineEffect,
    /// The document's source, or the `upsert` and `doc` of an update.
    sources: &'a [&'a str],
}

pub(super) fn run(
    args: &ImportArgs,
    input: &Input,
    target: &RemoteCluster,
    report: &mut ImportReport,
) -> Result<BTreeMap<String, CheckedIndex>> {
    let mut indices = BTreeMap::<String, CheckedIndex>::new();
    parser::for_each_line(input, args, "check", |index, line_number, parsed| {
        if !indices.contains_key(index) {
            indices.insert(index.into(), CheckedIndex::new(args, target, index, &parsed, report)?);
        }
        indices.get_mut(index).expect("the index was just inserted").check_line(
            line_number,
            parsed,
            report,
        )
    })?;

    ensure!(!indices.is_empty(), "{} is empty", input.name);
    for checked in indices.values_mut() {
        checked.finish(report);
        if !args.add {
            checked.plan.check_is_empty(target, &input.source_id, report)?;
        }
    }
    let mut plans: Vec<&mut ImportPlan> = indices.values_mut().map(|it| &mut it.plan).collect();
    aliases::check(&mut plans, target, report)?;
    Ok(indices)
}

impl CheckedIndex {
    fn new(
        args: &ImportArgs,
        target: &RemoteCluster,
        index: &str,
        first: &ParsedLine<'_>,
        report: &mut ImportReport,
    ) -> Result<Self> {
        let definition = match first {
            ParsedLine::Definition { definition, .. } => Some(definition),
            _ => None,
        };
        Ok(Self {
            plan: ImportPlan::new(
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
            collisions: CollisionDetector::default(),
        })
    }

    fn check_line(
        &mut self,
        line_number: u64,
        parsed: ParsedLine<'_>,
        report: &mut ImportReport,
    ) -> Result<()> {
        match parsed {
            ParsedLine::Definition { definition, has_end, is_renamed } => {
                self.open_exports += u64::from(has_end);
                if is_renamed {
                    self.plan.drop_aliases(report);
                }
                if self.mapping.as_ref() != Some(&definition["mappings"]) {
                    let message = "only a definition on an index's first line is used. Import \
                                   into separate indices, or create this one first. The mappings \
                                   on these lines would be ignored";
                    report.add_item(Severity::Change, &self.plan.index, message, line_number);
                }
            }
            ParsedLine::End => self.open_exports = self.open_exports.saturating_sub(1),
            ParsedLine::Record(TransferRecord::State(state)) => {
                self.check_state(line_number, &state)?
            }
            ParsedLine::Record(TransferRecord::Document(document)) => {
                let write = DocumentWrite {
                    doc_type: document.type_name(),
                    id: document.id.as_deref().unwrap_or_default(),
                    routing: document.routing.as_deref(),
                    origin: "",
                    effect: LineEffect::Document,
                    sources: &[document.source.get()],
                };
                self.check_write(write, line_number, report);

                self.expiring += u64::from(document.has_ttl());
                self.plan.check_fractions(&document, report);
            }
            ParsedLine::Action(action, body) => {
                self.check_action(line_number, &action, body, report)?
            }
        }
        Ok(())
    }

    fn check_state(&mut self, line_number: u64, state: &StateRow) -> Result<()> {
        let value = state.to_row()?.row.value.unwrap_or_default();
        if state.kind == StateRowKind::Tombstone {
            let stored = pawl_proto::Document::decode(value)?;
            let write = DocumentWrite {
                doc_type: &state.doc_type,
                id: &state.id,
                routing: stored.routing.as_deref(),
                origin: "",
                effect: LineEffect::Tombstone,
                sources: &[],
            };
            self.add_address(&write, line_number);
        }
        Ok(())
    }

    fn check_action(
        &mut self,
        line_number: u64,
        action: &BulkAction,
        body: Option<&str>,
        report: &mut ImportReport,
    ) -> Result<()> {
        self.has_actions = true;

        // Validate the action as the server would.
        let id = action.id.as_deref().unwrap_or_default();
        let mut line = action.to_json("key");
        line[action.op_type]["_index"] = self.plan.index.as_str().into();
        // Use a placeholder, because `check_write` reports an invalid id as a rejected document.
        line[action.op_type]["_id"] = "id".into();
        let update_sources =
            validate::action(&line, body.unwrap_or_default()).map_err(|cause| anyhow!(cause))?;

        let sources = match action.op_type {
            "update" => {
                update_sources.iter().map(|it| str::from_utf8(it)).collect::<Result<_, _>>()?
            }
            _ => Vec::from_iter(body),
        };
        let routing = action.routing();
        let write = DocumentWrite {
            doc_type: action.type_name(),
            id,
            routing: routing.as_deref(),
            origin: &action.origin,
            effect: if action.has_body() { LineEffect::Write } else { LineEffect::Delete },
            sources: &sources,
        };
        self.check_write(write, line_number, report);
        Ok(())
    }

    fn check_write(
        &mut self,
        write: DocumentWrite<'_>,
        line_number: u64,
        report: &mut ImportReport,
    ) {
        self.add_address(&write, line_number);
        let DocumentWrite { doc_type, id, routing, sources, .. } = write;
        if doc_type != DEFAULT_TYPE && self.mapping.is_none() {
            let message = "GET /index/_doc/id does not find documents of other types, unless you \
                           import with --drop-types. These types are kept";
            report.add_item(Severity::Notice, &self.plan.index, message, doc_type);
        }

        let validation = if id.is_empty() || id.len() > MAX_ID_BYTES {
            Err(format!("an id must have 1 to {MAX_ID_BYTES} bytes"))
        } else if routing.is_none() && self.plan.requires_routing(doc_type) {
            Err("it needs a routing value".into())
        } else {
            sources.iter().try_for_each(|source| self.plan.check_source(doc_type, source))
        };
        if let Err(cause) = validation {
            let message = "Pawl would reject these documents. Correct them or the mapping";
            report.add_item(
                Severity::DataLoss,
                &self.plan.index,
                message,
                format!("{id:?} on line {line_number} ({cause})"),
            );
        }
    }

    /// Records which target document the line writes, for collision detection.
    fn add_address(&mut self, write: &DocumentWrite<'_>, line_number: u64) {
        let DocumentWrite { doc_type, id, routing, origin, effect, .. } = *write;
        let routing = routing.filter(|it| !it.is_empty()).unwrap_or(id);
        let address = format!("{:?} {doc_type:?} {id}", self.plan.shard(doc_type, routing));
        self.collisions.add(line_number, &address, &format!("{origin} {routing}"), effect);
    }

    fn finish(&mut self, report: &mut ImportReport) {
        let index = self.plan.index.as_str();
        if self.open_exports > 0 {
            report.add(Severity::DataLoss, index, "its export is truncated. Export it again");
        }
        std::mem::take(&mut self.collisions).for_each_collision(|first, second| {
            let message = "documents have the same id, so one would replace or delete the other. \
                           Remove or rename one";
            report.add_item(
                Severity::DataLoss,
                index,
                message,
                format!("lines {first} and {second}"),
            );
        });
    }
}
