//! Reads a node's settings. Flags override `PAWL_*` environment variables, which override the TOML
//! file.
//!
//! A setting that appears only in the file is appended to the command line as a flag, so clap
//! parses and validates every setting in the same way.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, CommandFactory, Parser};
use toml::{Table, Value};

use super::{Command, NodeArgs, PASSWORD_VARIABLE};
use crate::http::closest_match;

/// Parses the command line. Exits the process after `--help` or an invalid flag.
pub fn parse() -> Result<Command> {
    let mut args: Vec<OsString> = std::env::args_os().collect();

    // The first pass only finds `--config` and the settings that are already given. It ignores
    // errors, because a required setting may be in the file.
    let lenient_matches = Command::command().ignore_errors(true).try_get_matches_from(&args).ok();
    let node_matches = lenient_matches.as_ref().and_then(|it| it.subcommand_matches("node"));
    let Some((node_matches, path)) =
        node_matches.and_then(|it| Some((it, it.get_one::<PathBuf>("config")?)))
    else {
        return Ok(Command::parse_from(args));
    };

    args.extend(
        flags_from_file(path, node_matches)
            .with_context(|| format!("cannot use {}", path.display()))?,
    );
    Ok(Command::try_parse_from(args).unwrap_or_else(|error| {
        if error.use_stderr() {
            eprintln!("pawl: with the settings in {}:", path.display());
        }
        error.exit()
    }))
}

/// Returns the names of the environment variables that configure a node.
pub fn node_env_vars() -> Vec<String> {
    let names = settings().into_iter().filter_map(|it| Some(it.get_env()?.to_str()?.to_owned()));
    names.chain([PASSWORD_VARIABLE.into()]).collect()
}

/// Warns about environment variables that are within two edits of a known name. An unknown `PAWL_*`
/// variable cannot be an error, because Kubernetes defines several for a service named `pawl`.
pub fn warn_on_misspelled_env_vars() {
    let known = node_env_vars();
    for (variable, _) in std::env::vars_os() {
        let variable = variable.to_string_lossy();
        let is_similar =
            |it: &&String| (1..=2).contains(&strsim::damerau_levenshtein(it, &variable));
        if let Some(suggestion) =
            known.iter().find(is_similar).filter(|_| !known.iter().any(|it| *it == variable))
        {
            tracing::warn!("{variable:?} has no effect; did you mean {suggestion}?");
        }
    }
}

/// Returns the flags of `pawl node`, except the hidden ones.
fn settings() -> Vec<Arg> {
    let command = NodeArgs::augment_args(clap::Command::new("node"));
    command.get_arguments().filter(|it| !it.is_hide_set()).cloned().collect()
}

/// Converts the file's settings to flags, omitting those that a flag or an environment variable
/// already sets.
fn flags_from_file(path: &Path, node_matches: &ArgMatches) -> Result<Vec<OsString>> {
    let text = std::fs::read_to_string(path)?;
    // The TOML parser's full message quotes the line, which might contain a password.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", before.filter(|byte| *byte == b'\n').count() + 1, error.message())
    })?;

    let settings = settings();
    let mut flags = Vec::new();
    let keys: Vec<&str> =
        settings.iter().map(|it| it.get_id().as_str()).filter(|it| *it != "config").collect();
    for (raw_key, value) in table {
        let key = raw_key.replace('-', "_");
        let Some(setting) = settings.iter().find(|it| it.get_id() == &key && key != "config")
        else {
            let hint = closest_match(&key, &keys)
                .map_or("`pawl node --help` lists the settings".into(), |it| {
                    format!("did you mean {it}?")
                });
            bail!("unknown key {raw_key:?}; {hint}");
        };

        let flag = format!("--{}", key.replace('_', "-"));
        let arg = match (setting.get_action().takes_values(), value) {
            (false, Value::Boolean(is_set)) => is_set.then_some(flag),
            (false, _) => bail!("{raw_key} must be true or false"),
            (true, Value::Integer(number)) if ["threads", "memory"].contains(&&*key) => {
                Some(format!("{flag}={number}"))
            }
            (true, value) => {
                let text = to_flag_value(&value, setting.get_value_delimiter().is_some());
                Some(format!(
                    "{flag}={}",
                    text.with_context(|| format!("{raw_key} must be a string"))?
                ))
            }
        };

        if matches!(node_matches.value_source(&key), None | Some(ValueSource::DefaultValue)) {
            flags.extend(arg.map(OsString::from));
        }
    }
    Ok(flags)
}

/// Converts a TOML value to the text of a flag, or returns `None` if it has the wrong type. A list
/// may be written as an array, and a list of `NAME=ADDR` also as a table.
fn to_flag_value(value: &Value, is_list: bool) -> Option<String> {
    let items: Option<Vec<String>> = match value {
        Value::String(text) => return Some(text.clone()),
        Value::Array(items) if is_list => items.iter().map(|it| to_flag_value(it, false)).collect(),
        Value::Table(items) if is_list => {
            items.iter().map(|(name, it)| Some(format!("{name}={}", it.as_str()?))).collect()
        }
        _ => None,
    };
    Some(items?.join(","))
}
