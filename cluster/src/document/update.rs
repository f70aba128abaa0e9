//! What an update makes of a document: by a partial document, a script or an upsert.

use pawl_proto::refusal::Reason;
use pawl_proto::update::Change;
use pawl_proto::{Absent, Document, Operation, ScriptFailure, Update};
use pawl_script::{Input, Phase, ScriptError, Verdict, shield};

use super::write::Intent;
use super::{Context, merge, routing};

/// Reading and writing this many bytes of JSON takes about as long as one step of a script.
const BYTES_PER_STEP: usize = 16;

pub(super) fn intent(
    operation: &Operation,
    update: &Update,
    live: Option<&Document>,
    context: &mut Context<'_>,
) -> Result<Intent, Reason> {
    let source = live.and_then(|document| document.source.as_ref()).or(update.upsert.as_ref());
    let source = source.ok_or(Reason::DocumentMissing(Absent {}))?;
    *context.steps += (source.len() / BYTES_PER_STEP) as u64;
    match &update.change {
        Some(Change::Doc(_)) if live.is_none() => Ok(Intent::Store(source.clone())),
        Some(Change::Doc(patch)) => match merge::merge(source, patch, context.steps) {
            Ok(Some(merged)) => Ok(Intent::Store(merged.into())),
            Ok(None) if update.detect_noop => Ok(Intent::Keep),
            Ok(None) => Ok(Intent::Store(source.clone())),
            Err(error) => Err(Reason::Malformed(error.to_string())),
        },
        Some(Change::Script(script)) => {
            // Compiled before the upsert may skip it, so that a broken script fails on the first
            // request rather than on the second.
            let text =
                str::from_utf8(&script.source).map_err(|it| Reason::Malformed(it.to_string()))?;
            let compiled = context.scripts.compile(text, context.steps).map_err(failure)?;
            if live.is_none() && !update.scripted_upsert {
                return Ok(Intent::Store(source.clone()));
            }
            let input = Input {
                source,
                params: &script.params,
                index: &context.index.name,
                doc_type: &operation.doc_type,
                id: &operation.id,
                routing: routing::after(operation, live),
                version: live.map(|document| document.version.0),
                now_ms: context.inputs.now_ms,
                creating: live.is_none(),
                groovy: script.groovy,
                by_query: script.by_query,
                seed: context.inputs.seed,
            };
            let verdict = shield::around(Phase::Run, || compiled.run(&input, context.steps));
            Ok(match verdict.map_err(failure)? {
                Verdict::Index(source) => Intent::Store(source.into()),
                Verdict::Delete if live.is_some() => Intent::Delete,
                Verdict::Delete | Verdict::Noop => Intent::Keep,
            })
        }
        None => Err(Reason::Malformed("an update needs a doc or a script".into())),
    }
}

fn failure(error: ScriptError) -> Reason {
    if error.phase == Phase::Store {
        return Reason::Malformed(error.message);
    }
    Reason::ScriptFailed(ScriptFailure {
        while_compiling: matches!(error.phase, Phase::Compile),
        class: error.class,
        message: error.message,
        offset: error.offset as u64,
    })
}
