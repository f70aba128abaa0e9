//! Reads the JSON of a mapping. It goes on past every flaw, so that all of them can be named, and so
//! that a mapping which an older release has stored unchecked still opens.

use serde_json::{Map, Value, json};

use super::definition::{is_typed, object, type_of};
use super::{Field, Flaw, Kind, Mapping, Node, Root, Rule, Settings, parent, path_fault};
use crate::json::Options;
use crate::{Error, Result};

type Object = Map<String, Value>;

const RULES: &[(&str, Rule)] =
    &[("true", Rule::Infer), ("false", Rule::Skip), ("strict", Rule::Strict)];

struct Parser {
    mapping: Mapping,
    /// The keys that lead to what is being read.
    place: Vec<String>,
    /// Of the type that is being read.
    root: Root,
}

pub(super) fn parse(definition: Object, settings: Settings) -> Mapping {
    let mapping = Mapping {
        nodes: Default::default(),
        types: Default::default(),
        root: Root::default(),
        is_enforced: false,
        declared: Default::default(),
        inferred: Vec::new(),
        flaws: Vec::new(),
        settings,
    };
    let mut parser = Parser { mapping, place: Vec::new(), root: Root::default() };
    if is_typed(&definition) {
        parser.object("", &Object::new(), Rule::Infer);
        // The other types take routing and date detection from `_default_`.
        let (default, others): (Vec<_>, Vec<_>) =
            definition.iter().partition(|(name, _)| *name == "_default_");
        for (name, part) in default.into_iter().chain(others) {
            parser.root = parser.mapping.root("_default_").clone();
            parser.at(name, |parser| {
                let rule = parser.object("", object(part, name)?, Rule::Infer);
                parser.mapping.types.insert(name.clone(), Root { rule, ..parser.root.clone() });
                Ok(())
            });
        }
    } else {
        let rule = parser.object("", &definition, Rule::Infer);
        parser.mapping.root = Root { rule, ..parser.root };
    }
    Mapping { declared: definition.into(), ..parser.mapping }
}

impl Parser {
    /// Reads what is under a key, and notes its flaw if it has one.
    fn at(&mut self, key: &str, read: impl FnOnce(&mut Self) -> Result<()>) {
        self.place.push(key.into());
        if let Err(error) = read(self) {
            self.mapping.flaws.push(Flaw { place: self.place.clone(), error });
        }
        self.place.pop();
    }

    /// Gives `read` the options one by one, but for those that are `handled` elsewhere.
    fn options(
        &mut self,
        path: &str,
        definition: &Object,
        handled: &[&str],
        mut read: impl FnMut(&mut Self, &mut Options<'_>) -> Result<()>,
    ) {
        let what = if path.is_empty() { "mappings" } else { path };
        for (key, value) in definition.iter().filter(|(key, _)| !handled.contains(&key.as_str())) {
            self.at(key, |parser| read(parser, &mut Options::of(what, &json!({ key: value }))?));
        }
    }

    fn object(&mut self, path: &str, definition: &Object, inherited: Rule) -> Rule {
        let (mut rule, mut is_enabled) = (inherited, true);
        self.options(path, definition, &["properties"], |parser, options| {
            options.only("type", &["object"])?;
            rule = options.choice("dynamic", RULES)?.unwrap_or(rule);
            is_enabled &= options.parsed("enabled")?.unwrap_or(true);
            if path.is_empty() {
                parser.root_option(options)?;
            }
            options.finish()
        });
        let rule = if is_enabled { rule } else { Rule::Disabled };
        self.mapping.is_enforced |= matches!(rule, Rule::Infer | Rule::Strict) || !path.is_empty();
        self.mapping
            .nodes
            .entry(path.into())
            .or_insert(Node::Object { rule, follows_root: path.is_empty() });
        if is_enabled {
            self.each(path, definition, "properties", |parser, path, inner| {
                parser.property(path, inner, rule)
            });
        }
        rule
    }

    /// Gives `read` the path and the definition of each field under `key`.
    fn each(
        &mut self,
        path: &str,
        definition: &Object,
        key: &str,
        mut read: impl FnMut(&mut Self, &str, &Object) -> Result<()>,
    ) {
        let Some(fields) = definition.get(key) else { return };
        self.at(key, |parser| {
            for (name, inner) in object(fields, key)? {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                parser.at(name, |parser| match path_fault(&path) {
                    Some(fault) => Err(Error::illegal(format!("the field [{path}] {fault}"))),
                    None => read(parser, &path, object(inner, name)?),
                });
            }
            Ok(())
        });
    }

    fn property(&mut self, path: &str, definition: &Object, rule: Rule) -> Result<()> {
        if !self.mapping.nodes.contains_key(parent(path)) {
            self.property(parent(path), &Object::new(), rule)?;
        }
        if let Some(known) = self.mapping.nodes.get(path).map(Node::type_name)
            && known != type_name(definition)
        {
            return Err(super::definition::type_change(path, known, type_name(definition)));
        }
        match type_of(definition) {
            "object" => drop(self.object(path, definition, rule)),
            _ => drop(self.field(path, definition, false)?),
        }
        Ok(())
    }

    /// Returns the field's place.
    fn field(&mut self, path: &str, definition: &Object, is_multi_field: bool) -> Result<usize> {
        let name = type_name(definition);
        let kind = Kind::named(name)
            .map_err(|_| Error::unsupported(format!("the type [{name}] of the field [{path}]")));
        let mut field =
            Field { is_multi_field, ..Field::new(name, kind.clone().unwrap_or(Kind::Opaque)) };
        field.set_defaults(&self.mapping.settings);
        let flaws = self.mapping.flaws.len();
        if kind.is_ok() {
            let mut handled = vec!["type", "fields"];
            handled.extend((definition.get("copy_to") == Some(&json!([]))).then_some("copy_to"));
            self.options(path, definition, &handled, |_, options| field.set(options));
        }
        let is_off = |key| matches!(definition.get(key), Some(it) if it == false || it == "false" || it == "no");
        field.is_stored = definition.contains_key("store") && !is_off("store");
        // Elasticsearch searches the column of a field that is not indexed, where there is one.
        let has_column = !is_off("doc_values") && !matches!(field.kind(), Kind::Text { .. });
        field.recipe.is_searchable &=
            (!is_off("index") || has_column) && self.mapping.flaws.len() == flaws;
        field.is_enforced &= self.mapping.flaws.len() == flaws;
        if kind.is_ok() {
            self.options(path, definition, &[], |_, options| field.check_exactness(options));
        }
        if name == "scaled_float" && definition.get("scaling_factor").is_none_or(Value::is_null) {
            let reason = format!("the field [{path}] needs a [scaling_factor]");
            self.at("scaling_factor", |_| Err(Error::invalid("mapper_parsing_exception", reason)));
        }
        self.each(path, definition, "fields", |parser, path, inner| {
            if is_multi_field {
                return Err(Error::unsupported(format!(
                    "[{path}], a multi-field of a multi-field"
                )));
            }
            field.also.push(parser.field(path, inner, true)?);
            Ok(())
        });
        let null_value = field.recipe.null_value.clone();
        let fits = null_value.as_deref().map(|text| field.read(text, false, false).map(drop));
        self.at("null_value", |_| fits.unwrap_or(Ok(())));
        self.mapping.is_enforced = true;
        let entry = self.mapping.nodes.entry(path.into());
        let (place, recipe) = (entry.index(), field.recipe.clone());
        // All types of an index share a field, so the first one's definition holds.
        if matches!(entry.or_insert(Node::Field(field)), Node::Field(it) if it.recipe != recipe) {
            let reason = format!("the field [{path}] has other options in another type");
            self.at("type", |_| Err(Error::illegal(reason)));
        }
        kind.map(|_| place)
    }

    fn root_option(&mut self, options: &mut Options<'_>) -> Result<()> {
        // `_field_names` only chooses how Lucene answers `exists`.
        options.ignore(&["_meta", "_field_names"]);
        options.only("numeric_detection", &["false"])?;
        if let Some(detects) = options.parsed::<bool>("date_detection")? {
            self.root.dates.is_off = !detects;
        }
        if let Some(formats) = options.get("dynamic_date_formats") {
            self.root.dates.set_formats(formats)?;
        }
        for key in ["_source", "_all", "_routing"] {
            let Some(value) = options.get(key) else { continue };
            let mut inner = Options::of(key, value)?;
            match key {
                "_source" => inner.only("enabled", &["true"])?,
                // With or without it, a query that names no field searches all of them.
                "_all" => inner.only("enabled", &["true", "false"])?,
                _ => self.root.requires_routing = inner.parsed("required")?.unwrap_or(false),
            }
            inner.finish()?;
        }
        match options.get("dynamic_templates") {
            Some(templates) if *templates != json!([]) => {
                Err(Error::unsupported("[dynamic_templates]"))
            }
            _ => Ok(()),
        }
    }
}

/// The `string` of Elasticsearch 2 is a keyword where it is not analyzed.
fn type_name(definition: &Object) -> &str {
    match type_of(definition) {
        "string" if definition.get("index").is_some_and(|it| it == "not_analyzed") => "keyword",
        "string" => "text",
        name => name,
    }
}
