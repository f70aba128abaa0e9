//! Checks that modules import in one direction only.
//!
//! Cargo forbids cycles between crates, but nothing forbids them between the modules of one crate.
//! So each directory in [`LAYERS`] lists its modules from the lowest to the highest, and a module
//! may name only the ones before it. Unit tests follow the same rule.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

struct Layers {
    /// The source directory of a crate.
    source: &'static str,
    /// The module whose children are ordered. It may itself use all of them.
    parent: &'static [&'static str],
    /// The children, lowest first.
    order: &'static str,
}

const CLUSTER: Layers = Layers {
    source: "cluster/src",
    parent: &[],
    order: "timing limits counters config storage host wall_clock log document metadata env \
            partition sequencer consensus locks replication machine transport client indexing \
            system engine",
};

const HTTP: Layers = Layers {
    source: "node/src",
    parent: &["http"],
    order: "wire auth context authorize resolve api validate router server",
};

const LAYERS: [Layers; 5] = [
    CLUSTER,
    Layers {
        source: "node/src",
        parent: &[],
        order: "address columns logging resources signals tls remote progress http cli commands",
    },
    HTTP,
    Layers {
        source: "node/src",
        parent: &["http", "api"],
        order: "scripts document search changes fields tasks by_query reindex locks security cluster \
                indices backup",
    },
    Layers {
        source: "node/src",
        parent: &["commands"],
        order: "certs status salvage backup transfer bench watch lock node dev",
    },
];

impl Layers {
    /// The name of the layer that contains `path`, if `path` is below the parent module.
    fn layer_of<'a>(&self, path: &'a [String]) -> Option<&'a str> {
        let (prefix, rest) = path.split_at_checked(self.parent.len())?;
        rest.first().filter(|_| prefix == self.parent).map(String::as_str)
    }

    fn rank(&self, layer: &str) -> Option<usize> {
        self.order.split_whitespace().position(|name| name == layer)
    }

    /// Describes each path in the `code` of `module` that breaks the order.
    fn violations(&self, module: &[String], code: &str) -> Vec<String> {
        let Some(layer) = self.layer_of(module) else { return Vec::new() };
        let Some(rank) = self.rank(layer) else {
            return vec![format!("{layer} is not listed as a layer")];
        };
        let mut paths = Vec::new();
        collect_paths(code.parse().unwrap(), module, &mut paths);
        // The parent module is above all its children, and a name that is no layer belongs to it.
        let is_upward = |path: &&Vec<String>| match self.layer_of(path) {
            Some(other) => self.rank(other).is_none_or(|it| it > rank),
            None => self.parent.get(..path.len()).is_some_and(|ancestor| *path == ancestor),
        };
        let describe = |path: &Vec<String>| {
            path.iter().fold(format!("{layer} uses crate"), |text, name| text + "::" + name)
        };
        paths.iter().filter(is_upward).map(describe).collect()
    }
}

/// Finds every path that starts with `crate` or `super`, in imports, expressions and macro calls,
/// and resolves it from the crate's root.
fn collect_paths(tokens: TokenStream, module: &[String], paths: &mut Vec<Vec<String>>) {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let mut rest = &tokens[..];
    loop {
        rest = match rest {
            [] => return,
            [
                TokenTree::Ident(keyword),
                TokenTree::Ident(name),
                TokenTree::Group(body),
                rest @ ..,
            ] if keyword == "mod" => {
                collect_paths(body.stream(), &[module, &[name.to_string()]].concat(), paths);
                rest
            }
            // A visibility such as `pub(crate)` imports nothing.
            [TokenTree::Ident(keyword), TokenTree::Group(_), rest @ ..] if keyword == "pub" => rest,
            [TokenTree::Ident(first), ..] if first == "crate" || first == "super" => {
                follow_path(rest, module.to_vec(), paths)
            }
            [TokenTree::Group(group), rest @ ..] => {
                collect_paths(group.stream(), module, paths);
                rest
            }
            [_, rest @ ..] => rest,
        };
    }
}

/// Reads one path or tree of imports that continues `path`, and returns the tokens after it.
fn follow_path<'a>(
    tokens: &'a [TokenTree],
    mut path: Vec<String>,
    paths: &mut Vec<Vec<String>>,
) -> &'a [TokenTree] {
    let is = |token: &TokenTree, text: &str| token.to_string() == text;
    let Some((first, rest)) = tokens.split_first() else { return tokens };
    match first {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
            let branches: Vec<TokenTree> = group.stream().into_iter().collect();
            for branch in branches.split(|token| is(token, ",")) {
                follow_path(branch, path.clone(), paths);
            }
            return rest;
        }
        _ if is(first, "crate") => path.clear(),
        _ if is(first, "super") => drop(path.pop()),
        _ if is(first, "self") => {}
        _ => path.push(first.to_string()),
    }
    match rest {
        [one, two, rest @ ..] if is(one, ":") && is(two, ":") => follow_path(rest, path, paths),
        _ => {
            paths.push(path);
            rest
        }
    }
}

/// The Rust files in `directory`, each with the path of its module.
fn modules(directory: &Path, parent: &[String]) -> Vec<(Vec<String>, PathBuf)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let file = entry.unwrap().path();
        let name = file.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_parent = ["mod", "lib", "main"].contains(&name.as_str());
        let module = if is_parent { parent.to_vec() } else { [parent, &[name]].concat() };
        if file.is_dir() {
            found.extend(modules(&file, &module));
        } else if file.extension().is_some_and(|it| it == "rs") {
            found.push((module, file));
        }
    }
    found
}

#[test]
fn every_module_imports_only_from_lower_layers() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut violations = Vec::new();
    for layers in LAYERS {
        let modules = modules(&workspace.join(layers.source), &[]);
        for layer in layers.order.split_whitespace() {
            let exists = modules.iter().any(|(module, _)| layers.layer_of(module) == Some(layer));
            assert!(exists, "{layer} is listed as a layer, and is not in {}", layers.source);
        }
        for (module, file) in modules {
            let found = layers.violations(&module, &fs::read_to_string(&file).unwrap());
            violations.extend(found.iter().map(|it| format!("{}: {it}", file.display())));
        }
    }
    assert!(violations.is_empty(), "imports must point downward:\n{}", violations.join("\n"));
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let module = ["log", "overlay"].map(String::from);
    for (code, violation) in [
        ("use crate::machine::Machine;", "log uses crate::machine::Machine"),
        ("use crate::{storage::Rows, env::{Env as E}};", "log uses crate::env::Env"),
        ("use super::super::document;", "log uses crate::document"),
        ("use crate::Client;", "log uses crate::Client"),
        ("use crate::*;", "log uses crate::*"),
        ("use crate as root;", "log uses crate"),
        ("fn f() { assert!(crate::locks::is_held()); }", "log uses crate::locks::is_held"),
        ("mod tests { use super::super::super::env::Env; }", "log uses crate::env::Env"),
    ] {
        assert_eq!(CLUSTER.violations(&module, code), [violation], "{code}");
    }

    let module = ["http", "wire", "error"].map(String::from);
    assert_eq!(HTTP.violations(&module, "use crate::http::api;"), ["wire uses crate::http::api"]);
    assert_eq!(HTTP.violations(&module, "use crate::http::{self};"), ["wire uses crate::http"]);
    assert_eq!(CLUSTER.violations(&["new".into()], ""), ["new is not listed as a layer"]);
}

#[test]
fn downward_imports_comments_and_strings_are_accepted() {
    let code = r#"
        //! See [`crate::machine`].
        use super::Log;
        use crate::storage::{self, Rows};
        pub(crate) const TEXT: &str = "crate::machine::Machine";
        mod tests { use super::super::*; }
    "#;
    assert_eq!(CLUSTER.violations(&["log", "overlay"].map(String::from), code), [""; 0]);
}
