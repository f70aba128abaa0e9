//! Validates a change of templates, so that a mistake is reported to whoever makes it, and not to
//! the first write that needs a new index.

use pawl_proto::rejection::Reason;
use pawl_proto::template::Kind;
use pawl_proto::{Template, TemplateChanges};

use super::{NamedTemplate, apply_changes, overlaps};
use crate::metadata::Catalog;
use crate::metadata::admin::invalid;

impl Catalog {
    /// Checks a change of templates, and returns the catalog as it would be afterwards. This parses
    /// mappings, so it can take long.
    pub fn check_template_changes(&self, changes: &TemplateChanges) -> Result<Self, Reason> {
        let mut changed = self.clone();
        apply_changes(&mut changed, changes.clone())?;

        let kind = changes.kind();
        for (name, template) in &changes.put {
            if kind == Kind::Composable {
                changed.check_components_exist(name, template)?;
                changed.check_priority(name, template)?;
            }
            changed.check_composition((name, template))?;
            for user in changed.users_of(name).filter(|_| kind == Kind::Component) {
                changed.check_composition(user).map_err(|reason| broken_user(user.0, reason))?;
            }
        }
        for name in changes.remove.iter().filter(|_| kind == Kind::Component) {
            let users =
                self.users_of(name).filter(|(_, it)| !it.optional_components.contains(name));
            let users: Vec<&str> = users.map(|(name, _)| name).collect();
            if !users.is_empty() {
                return Err(Reason::Malformed(format!(
                    "component templates [{name}] cannot be removed as they are still in use by \
                     index templates [{}]",
                    users.join(", ")
                )));
            }
        }
        Ok(changed)
    }

    /// Checks the templates after a restore has added some to those of `before`. Each of the two
    /// sets is valid by itself, so only their combinations are checked.
    pub(in crate::metadata) fn check_restored_templates(
        &self,
        before: &Self,
    ) -> Result<(), Reason> {
        let existed = |kind, name: &str| before.templates(kind).contains_key(name);
        for (name, template) in self.named(Kind::Composable) {
            let is_restored = !existed(Kind::Composable, name);
            if is_restored {
                before.check_priority(name, template)?;
            }
            if template.composed_of.iter().any(|it| existed(Kind::Component, it) == is_restored) {
                self.check_composition((name, template)).map_err(|it| broken_user(name, it))?;
            }
        }
        Ok(())
    }

    fn users_of<'a>(&'a self, component: &'a String) -> impl Iterator<Item = NamedTemplate<'a>> {
        self.named(Kind::Composable).filter(move |(_, it)| it.composed_of.contains(component))
    }

    fn check_components_exist(&self, name: &str, template: &Template) -> Result<(), Reason> {
        let is_missing = |it: &&String| {
            !self.templates(Kind::Component).contains_key(*it)
                && !template.optional_components.contains(it)
        };
        let missing: Vec<&str> =
            template.composed_of.iter().filter(is_missing).map(String::as_str).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let reason = format!(
            "index_template [{name}] invalid, cause [index template [{name}] specifies component \
             templates [{}] that do not exist]",
            missing.join(", ")
        );
        Err(invalid("invalid_index_template_exception", reason))
    }

    /// Rejects a template that would tie with another for some index.
    fn check_priority(&self, name: &str, template: &Template) -> Result<(), Reason> {
        let priority = template.priority();
        let ties = |(other, it): &NamedTemplate<'_>| {
            *other != name && it.priority() == priority && overlaps(template, it)
        };
        match self.named(Kind::Composable).find(ties) {
            None => Ok(()),
            Some((other, Template { patterns, .. })) => Err(Reason::Malformed(format!(
                "index template [{name}] has index patterns [{}] matching patterns from existing \
                 templates [{other}] with patterns ({other} => [{}]) that have the same priority \
                 [{priority}], multiple index templates may not match during index creation, \
                 please use a different priority",
                template.patterns.join(", "),
                patterns.join(", ")
            ))),
        }
    }

    fn check_composition(&self, (name, template): NamedTemplate<'_>) -> Result<(), Reason> {
        let index = self.compose_template((name, template))?;
        if template.patterns.iter().any(|it| it == "*") && index.settings.is_hidden.is_some() {
            let reason = format!(
                "index_template [{name}] invalid, cause [a template for all indices may not specify \
                 the setting index.hidden]"
            );
            return Err(invalid("invalid_index_template_exception", reason));
        }
        Ok(())
    }
}

fn broken_user(name: &str, reason: Reason) -> Reason {
    let cause = match reason {
        Reason::Incompatible(failure) => failure.reason,
        Reason::Malformed(cause) => cause,
        other => return other,
    };
    Reason::Malformed(format!("the change would make index template [{name}] invalid: {cause}"))
}
