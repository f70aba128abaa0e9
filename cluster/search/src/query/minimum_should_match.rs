//! `minimum_should_match`.

use super::{Occur, QueryPlan};
use crate::json::JsonOptions;
use crate::{Error, Result};

/// Rules such as `2<-25%`, each for more optional clauses than the one before.
#[derive(Clone, Debug, Default)]
pub(super) struct MinimumShouldMatch(Vec<Rule>);

#[derive(Clone, Copy, Debug)]
struct Rule {
    /// It holds where there are more optional clauses than this.
    above: i64,
    /// If negative, how many may be missing.
    amount: i64,
    is_percent: bool,
}

impl MinimumShouldMatch {
    pub fn from_options(options: &mut JsonOptions<'_>) -> Result<Self> {
        let Some(text) = options.text("minimum_should_match")? else { return Ok(Self::default()) };
        let rule = |rule: &str| {
            let (above, amount) = rule.split_once('<').unwrap_or(("-1", rule));
            let percent = amount.strip_suffix('%');
            let [above, amount] =
                [above, percent.unwrap_or(amount)].map(|it| it.parse::<i32>().ok());
            Some(Rule {
                above: above?.into(),
                amount: amount?.into(),
                is_percent: percent.is_some(),
            })
        };
        let normalized = text.split('<').map(str::trim).collect::<Vec<_>>().join("<");
        let rules: Option<Vec<Rule>> = normalized.split_whitespace().map(rule).collect();
        let invalid = || Error::parsing(format!("[{text}] is no [minimum_should_match]"));
        rules.filter(|rules| !rules.is_empty()).map(Self).ok_or_else(invalid)
    }

    /// It has an effect only on a plan with optional clauses at its top.
    pub fn apply(&self, mut plan: QueryPlan) -> QueryPlan {
        if let QueryPlan::Bool(clauses) = &mut plan
            && !self.0.is_empty()
        {
            let count = clauses.count(Occur::Should) as i64;
            let rule = self.0.iter().take_while(|rule| count > rule.above).last();
            let minimum = rule.map_or(count, |&Rule { amount, is_percent, .. }| {
                let share = if is_percent { count * amount / 100 } else { amount };
                if amount < 0 { count + share } else { share }
            });
            clauses.minimum_should_match = minimum.max(0) as usize;
        }
        plan
    }
}
