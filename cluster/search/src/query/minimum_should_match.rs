//! The `minimum_should_match` option: a count, a percentage, or a list of conditional rules.

use super::{Occur, QueryPlan};
use crate::json::JsonOptions;
use crate::{Error, Result};

/// Rules such as `2<-25%`, in increasing order of their thresholds. The last one that applies is
/// used. If none applies, every optional clause is required.
#[derive(Clone, Debug, Default)]
pub(super) struct MinimumShouldMatch(Vec<Rule>);

#[derive(Clone, Copy, Debug)]
struct Rule {
    /// The rule applies if there are more optional clauses than this.
    above: i64,
    /// How many clauses must match, or if negative, how many may be missing.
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
        let invalid = || Error::parsing(format!("[{text}] is not a valid [minimum_should_match]"));
        rules.filter(|rules| !rules.is_empty()).map(Self).ok_or_else(invalid)
    }

    /// Sets the minimum on `plan`. This has no effect unless the root of the plan is a `bool`.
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
