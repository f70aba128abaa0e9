//! Interprets the lines of an import file. `docs/moving.md` lists the accepted forms.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::action::{ActionMatch, BulkAction};
use super::input::Input;
use crate::cli::ImportArgs;
use crate::commands::transfer::JsonObject;
use crate::commands::transfer::record::{JsonDocument, TransferRecord, id_text};
use crate::http::validate;

type Fields<'a> = IndexMap<String, &'a RawValue>;

/// Metadata keys, which a line may have among the fields of its document.
const METADATA_KEYS: [&str; 5] = ["_index", "_id", "_routing", "_version", "_op_type"];
/// Further keys that are used on a line that has `_source`.
const ENVELOPE_KEYS: [&str; 6] =
    ["_source", "_type", "_ttl_ms", "_expires_at", "routing", "fields"];
/// Keys that a search or a get adds to a hit. They are not part of the document, and are ignored.
const HIT_KEYS: [&str; 12] = [
    "_score",
    "sort",
    "_seq_no",
    "_primary_term",
    "_ignored",
    "_shard",
    "_node",
    "_explanation",
    "found",
    "highlight",
    "matched_queries",
    "inner_hits",
];

pub(super) enum ParsedLine<'a> {
    Definition {
        definition: Value,
        /// Whether a [`ParsedLine::End`] must follow, as in an export.
        has_end: bool,
        /// Whether `--index` imports the index under another name.
        is_renamed: bool,
    },
    /// A document or a state row. A document always has an id by now.
    Record(TransferRecord<'a>),
    /// A bulk action, which always has an id by now, and its body unless it is a delete.
    Action(BulkAction, Option<&'a str>),
    End,
}

/// Calls `visit` with each entry's target index, the number of its last line, and the entry. A bulk
/// action and its body are one entry.
pub(super) fn for_each_line(
    input: &Input,
    args: &ImportArgs,
    title: &str,
    visit: impl FnMut(&str, u64, ParsedLine<'_>) -> Result<()>,
) -> Result<()> {
    let mut parser = Parser { args, digest: input.digest, visit, is_bulk: None, pending: None };
    input.for_each_json(title, |line_number, line| parser.line(line_number, line))?;
    ensure!(
        parser.pending.is_none(),
        "{} ends with an action that has no line after it",
        input.name
    );
    Ok(())
}

struct Parser<'a, F> {
    args: &'a ImportArgs,
    digest: [u8; 32],
    visit: F,
    /// Whether the file is in bulk format. The first document or action decides.
    is_bulk: Option<bool>,
    /// An action that awaits its second line.
    pending: Option<BulkAction>,
}

impl<F: FnMut(&str, u64, ParsedLine<'_>) -> Result<()>> Parser<'_, F> {
    fn line(&mut self, line_number: u64, line: &str) -> Result<()> {
        ensure!(line.starts_with('{'), "it is not a JSON object");
        let fields: Fields<'_> = serde_json::from_str(line).map_err(|error| match error.is_eof() {
            true => anyhow!(
                "its JSON object is incomplete. Either the file is truncated, or its objects span \
                 several lines; `jq -c .` puts each on one line"
            ),
            false => validate::object(line).err().map_or(error.into(), |cause| anyhow!(cause)),
        })?;
        let action_match = BulkAction::detect(&fields);

        // The body of the preceding action.
        if let Some(mut action) = self.pending.take() {
            ensure!(
                action_match != ActionMatch::Certain,
                "it is an action, but the action before it has no source"
            );
            if action.id.is_none() {
                // With a generated id, a `create` would conflict with itself if it were repeated.
                action.op_type = "index";
                action.id = Some(generated_id(&self.digest, line_number));
            }
            return self.emit(
                action.index.take(),
                line_number,
                ParsedLine::Action(action, Some(line)),
            );
        }

        // The lines that an export adds: definitions, end markers and state rows.
        let index: Option<String> = field(&fields, "_index")?;
        let is_index_directive =
            |key| index.is_some() && fields.len() == 2 && fields.contains_key(key);
        if let Some(definition) = field(&fields, "_definition")? {
            let is_known = |key: &String| ["_index", "_definition", "_has_end"].contains(&&**key);
            if let Some(key) = fields.keys().find(|key| !is_known(key)) {
                bail!("[{key:.80}] next to _definition would be lost. Put a document into _source");
            }
            let has_end = field(&fields, "_has_end")?.unwrap_or(false);
            let is_renamed =
                index.is_some() && self.args.index.is_some() && index != self.args.index;
            return self.emit(
                index,
                line_number,
                ParsedLine::Definition { definition, has_end, is_renamed },
            );
        }
        if is_index_directive("_end") {
            return self.emit(index, line_number, ParsedLine::End);
        }
        if is_index_directive("_state") {
            let state = field(&fields, "_state")?.context("its _state is null")?;
            return self.emit(index, line_number, ParsedLine::Record(TransferRecord::State(state)));
        }

        // Anything else is an action or a document, and a file cannot mix the two.
        if *self.is_bulk.get_or_insert(action_match != ActionMatch::None) {
            let mut action = BulkAction::parse(&fields)?;
            if !action.has_body() {
                return self.emit(
                    action.index.take(),
                    line_number,
                    ParsedLine::Action(action, None),
                );
            }
            self.pending = Some(action);
            return Ok(());
        }
        if action_match == ActionMatch::Certain {
            bail!(
                "it is a bulk action, but the file began with a document. Import the documents \
                 and the actions separately"
            );
        }
        self.parse_document(line_number, line, fields)
    }

    /// Parses a document that is either wrapped in `_source`, like a search hit, or is the whole
    /// line apart from any [`METADATA_KEYS`].
    fn parse_document(
        &mut self,
        line_number: u64,
        line: &str,
        mut fields: Fields<'_>,
    ) -> Result<()> {
        if let Some(op_type) = field::<String>(&fields, "_op_type")?.filter(|it| it != "index") {
            bail!(
                "its _op_type is [{op_type:.80}]. Only a file in bulk format can have such actions"
            );
        }

        let without_metadata;
        let mut document = if fields.contains_key("_source") {
            JsonDocument { routing: routing_beside_source(&fields)?, ..serde_json::from_str(line)? }
        } else {
            reject_saved_response(&fields)?;
            let mut document = JsonDocument {
                index: field(&fields, "_index")?,
                doc_type: None,
                id: id_text(&field(&fields, "_id")?.unwrap_or_default())?,
                routing: field(&fields, "_routing")?,
                version: field(&fields, "_version")?,
                ttl_ms: None,
                expires_at: None,
                sort: Value::Null,
                source: serde_json::from_str(line)?,
            };
            if METADATA_KEYS.iter().any(|key| fields.contains_key(*key)) {
                // Reject duplicate keys now, because serialising `fields` would silently drop one.
                validate::object(line).map_err(|cause| anyhow!(cause))?;
                fields.retain(|key, _| !METADATA_KEYS.contains(&key.as_str()));
                without_metadata = serde_json::value::to_raw_value(&fields)?;
                document.source = &without_metadata;
            }
            document
        };

        document.id.get_or_insert_with(|| generated_id(&self.digest, line_number));
        self.emit(
            document.index.take(),
            line_number,
            ParsedLine::Record(TransferRecord::Document(document)),
        )
    }

    /// Applies `--index` and `--drop-types` to an entry, and passes it to the visitor.
    fn emit(
        &mut self,
        index: Option<String>,
        line_number: u64,
        mut parsed: ParsedLine<'_>,
    ) -> Result<()> {
        if let ParsedLine::Action(action, _) = &mut parsed {
            let index = index.as_ref().or(self.args.index.as_ref());
            action.origin = format!("{index:?} {:?}", action.type_name());
        }
        match &mut parsed {
            ParsedLine::Record(record) if self.args.drop_types => record.drop_type(),
            ParsedLine::Action(action, _) if self.args.drop_types => action.doc_type = None,
            _ => {}
        }
        let index = self.args.index.as_ref().or(index.as_ref());
        (self.visit)(
            index.context("it has no _index; choose an index with --index")?,
            line_number,
            parsed,
        )
    }
}

fn field<T: DeserializeOwned>(fields: &Fields<'_>, key: &str) -> Result<Option<T>> {
    let parse = |raw: &&RawValue| serde_json::from_str(raw.get());
    fields.get(key).map_or(Ok(None), parse).with_context(|| format!("its {key} is not valid"))
}

/// Rejects a saved Elasticsearch response, which would otherwise be stored as one document.
fn reject_saved_response(fields: &Fields<'_>) -> Result<()> {
    let has = |key: &str, pointer: &str| {
        let value = fields.get(key).and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok());
        value.is_some_and(|it| it.pointer(pointer).is_some())
    };
    let is_definition = |raw: &&RawValue| {
        serde_json::from_str(raw.get()).is_ok_and(|sections: Fields<'_>| {
            sections.get("mappings").is_some_and(|it| it.get().starts_with('{'))
                && sections.keys().all(|key| ["aliases", "mappings", "settings"].contains(&&**key))
        })
    };

    let is_hit = ["_score", "found"].iter().any(|key| fields.contains_key(*key));
    ensure!(
        !(is_hit && fields.contains_key("_index") && fields.contains_key("_id")),
        "it is a hit without _source, so it holds no document"
    );

    let is_search = fields.contains_key("_shards") && has("hits", "/hits");
    let advice = if is_search || has("hits", "/hits/0/_source") {
        "a search. `jq -c '.hits.hits[]'` extracts its documents"
    } else if has("responses", "/0/hits/hits") {
        "an msearch. `jq -c '.responses[].hits.hits[]'` extracts its documents"
    } else if fields.len() == 1 && has("docs", "/0/_index") {
        "an mget. `jq -c '.docs[] | select(.found)'` extracts its documents"
    } else if !fields.is_empty() && fields.values().all(is_definition) {
        "a request for mappings. Create the index with them, and then import its documents"
    } else {
        return Ok(());
    };
    bail!("it is the response to {advice}. To store it unchanged, wrap it in _source")
}

/// Returns the routing of a line that has `_source`, from `_routing`, `routing` or
/// `fields._routing`. Rejects the line if it has other keys whose data would be lost.
fn routing_beside_source(fields: &Fields<'_>) -> Result<Option<String>> {
    let stored: JsonObject = field(fields, "fields")?.unwrap_or_default();
    let is_known = |key: &str| {
        METADATA_KEYS.contains(&key) || ENVELOPE_KEYS.contains(&key) || HIT_KEYS.contains(&key)
    };
    let unknown = fields.iter().filter(|(key, value)| !is_known(key) && value.get() != "null");
    let in_stored = stored.keys().filter(|key| *key != "_routing");
    let mut lost =
        unknown.map(|(key, _)| key.clone()).chain(in_stored.map(|key| format!("fields.{key}")));
    if let Some(key) = lost.next() {
        bail!("[{key:.80}] next to _source would be lost. Remove it, or move it into _source");
    }

    let in_stored = match stored.get("_routing") {
        Some(Value::Array(values)) if values.len() == 1 => values.first(),
        value => value,
    };
    let in_stored = serde_json::from_value(in_stored.cloned().unwrap_or_default())
        .context("its fields._routing is not valid")?;
    let routings = [field(fields, "_routing")?, field(fields, "routing")?, in_stored];
    let mut routings = routings.into_iter().flatten();
    let routing: Option<String> = routings.next();
    ensure!(routings.all(|other| Some(other) == routing), "it has two different routing values");
    Ok(routing)
}

/// Derives an id for a document that has none. The same line of the same file always gets the same
/// id, and a line of any other file gets a different one.
fn generated_id(file_digest: &[u8], line_number: u64) -> String {
    let digest =
        Sha256::new_with_prefix(file_digest).chain_update(line_number.to_be_bytes()).finalize();
    BASE64_URL_SAFE_NO_PAD.encode(&digest[..15])
}
