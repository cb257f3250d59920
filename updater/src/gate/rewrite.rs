//! Prints a query from its tree, with every selector confined. Nothing here does I/O.
//!
//! No text of the caller's reaches the engine, and each operand is in brackets, so the engine
//! cannot read the query in another way than it was checked.

use std::time::{Duration, SystemTime};

use promql_parser::label::Labels;
use promql_parser::parser::{
    AggregateExpr, AtModifier, BinModifier, Call, Expr, LabelModifier, Offset, SubqueryExpr,
    VectorMatchCardinality, VectorSelector,
};

use super::confine::{Confiner, Moment, Over};
use super::refusal::{Refusal, Result};
use super::selector::{JOB_LABEL, Selector};
use super::window::{LATEST, Times};
use crate::accounting::{Millis, Window};

/// Printing recurses, on a thread's ordinary stack.
const MAX_DEPTH: usize = 100;

/// The functions that read nothing but their arguments. `info`, for one, fetches series itself.
const FUNCTIONS: &str = "abs absent absent_over_time acos acosh asin asinh atan atanh \
    avg_over_time ceil changes clamp clamp_max clamp_min cos cosh count_over_time day_of_month \
    day_of_week day_of_year days_in_month deg delta deriv double_exponential_smoothing exp \
    first_over_time floor histogram_avg histogram_count histogram_fraction histogram_quantile \
    histogram_stddev histogram_stdvar histogram_sum hour idelta increase irate label_join \
    label_replace last_over_time ln log10 log2 mad_over_time max_over_time min_over_time minute \
    month pi predict_linear present_over_time quantile_over_time rad rate resets round scalar sgn \
    sin sinh sort sort_by_label sort_by_label_desc sort_desc sqrt stddev_over_time \
    stdvar_over_time sum_over_time tan tanh time timestamp vector year";

#[derive(Debug)]
pub struct Rewritten {
    pub query: String,
    /// For a bare range, which is safe only as an instant query at this time.
    pub only_at: Option<Millis>,
    /// On an engine whose functions read beyond a range, it is safe only if this query gives nothing.
    pub strays: Option<String>,
}

/// What to send on in place of `expr`, which is evaluated at `times`.
pub fn rewrite(expr: &Expr, times: Times, confiner: Confiner) -> Result<Rewritten> {
    let mut printer = Printer { confiner, whole: times, depth: 0 };
    let (query, only_at) = match bare(expr) {
        Expr::MatrixSelector(matrix) => {
            let (selector, moment) = printer.selector(&matrix.vs, times)?;
            let end = moment.ends().last;
            let asked = Window { start: end - length(matrix.range)?, end };
            let (query, time) = printer.confiner.samples(&selector, asked)?;
            (query, Some(time))
        }
        _ => (printer.print(expr, times)?, None),
    };
    Ok(Rewritten { query, only_at, strays: printer.confiner.strays() })
}

struct Printer<'a> {
    confiner: Confiner<'a>,
    /// The request's own times, which `start()` and `end()` mean.
    whole: Times,
    depth: usize,
}

impl Printer<'_> {
    fn print(&mut self, expr: &Expr, times: Times) -> Result<String> {
        if self.depth > MAX_DEPTH {
            return Err(Refusal::bad(format!("a query can be nested {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let text = self.node(expr, times);
        self.depth -= 1;
        text
    }

    fn node(&mut self, expr: &Expr, times: Times) -> Result<String> {
        match bare(expr) {
            Expr::NumberLiteral(number) => Ok(number.to_string()),
            Expr::StringLiteral(text) => Ok(text.to_string()),
            Expr::VectorSelector(selector) => self.instant("", selector, times),
            Expr::Unary(unary) => Ok(format!("-({})", self.print(&unary.expr, times)?)),
            Expr::Binary(binary) => {
                let left = self.print(&binary.lhs, times)?;
                let right = self.print(&binary.rhs, times)?;
                let matching = binary.modifier.as_ref().map_or(Ok(String::new()), matching)?;
                Ok(format!("({left}) {}{matching} ({right})", binary.op))
            }
            Expr::Aggregate(aggregate) => self.aggregate(aggregate, times),
            Expr::Subquery(subquery) => self.subquery(subquery, times),
            Expr::Call(call) => self.call(call, times),
            Expr::MatrixSelector(_) | Expr::Paren(_) | Expr::Extension(_) => {
                Err(Refusal::bad("a range cannot stand here"))
            }
        }
    }

    fn aggregate(&mut self, aggregate: &AggregateExpr, times: Times) -> Result<String> {
        let grouping = match &aggregate.modifier {
            Some(LabelModifier::Include(labels)) => format!(" by ({labels}) "),
            Some(LabelModifier::Exclude(labels)) => format!(" without ({labels}) "),
            None => String::new(),
        };
        let arguments = self.list(aggregate.param.iter().chain([&aggregate.expr]), times)?;
        Ok(format!("{}{grouping}({})", aggregate.op, arguments.join(", ")))
    }

    fn subquery(&mut self, subquery: &SubqueryExpr, times: Times) -> Result<String> {
        let moment = self.moment(&subquery.at, &subquery.offset, times)?;
        let (range, step) = (length(subquery.range)?, subquery.step.map(length).transpose()?);
        let inner = self.print(&subquery.expr, moment.ends().subquery(range, step))?;
        let step = step.map(|step| format!("{step}ms")).unwrap_or_default();
        Ok(format!("({inner})[{range}ms:{step}]{}", moment.modifier()))
    }

    fn call(&mut self, call: &Call, times: Times) -> Result<String> {
        let (function, arguments) = (call.func.name, call.args.args.as_slice());
        if !FUNCTIONS.split(' ').any(|known| known == function) {
            return Err(Refusal::forbidden(format!("only admins can use `{function}`")));
        }
        if let ("timestamp", [only]) = (function, arguments)
            && let Expr::VectorSelector(selector) = bare(only)
        {
            return self.instant(function, selector, times);
        }
        let range = arguments.iter().enumerate().find_map(|(index, it)| match bare(it) {
            Expr::MatrixSelector(matrix) => Some((index, matrix)),
            _ => None,
        });
        let Some((index, matrix)) = range else {
            return Ok(format!("{function}({})", self.list(arguments, times)?.join(", ")));
        };
        let is_absent = function == "absent_over_time";
        let (before, after) = (&arguments[..index], &arguments[index + 1..]);
        let over = Over {
            function: if is_absent { "present_over_time" } else { function },
            before: self.list(before, times)?.into_iter().map(|it| it + ", ").collect(),
            after: self.list(after, times)?.iter().flat_map(|it| [", ", it]).collect(),
        };
        let (selector, moment) = self.selector(&matrix.vs, times)?;
        let terms = self.confiner.over(&over, &selector, length(matrix.range)?, moment)?;
        Ok(if is_absent { format!("absent({terms})") } else { terms })
    }

    fn list<'e>(
        &mut self,
        arguments: impl IntoIterator<Item = &'e Box<Expr>>,
        times: Times,
    ) -> Result<Vec<String>> {
        arguments.into_iter().map(|argument| self.print(argument, times)).collect()
    }

    fn instant(
        &mut self,
        function: &str,
        selector: &VectorSelector,
        times: Times,
    ) -> Result<String> {
        let (selector, moment) = self.selector(selector, times)?;
        self.confiner.instant(function, &selector, moment)
    }

    fn selector(&self, asked: &VectorSelector, times: Times) -> Result<(Selector, Moment)> {
        let selector = Selector::new(asked, JOB_LABEL)?;
        // Series that differ in their names alone make functions fail, even those that are hidden.
        if selector.metric.is_none() {
            return Err(Refusal::forbidden(format!("{} must name one metric", selector.text([]))));
        }
        Ok((selector, self.moment(&asked.at, &asked.offset, times)?))
    }

    /// `@` takes the offset in, for `timestamp` overlooks an offset beside it.
    fn moment(
        &self,
        at: &Option<AtModifier>,
        offset: &Option<Offset>,
        times: Times,
    ) -> Result<Moment> {
        let offset = match offset {
            None => 0,
            Some(Offset::Pos(duration)) => millis(*duration)?,
            Some(Offset::Neg(duration)) => -millis(*duration)?,
        };
        let at = match at {
            None => return Ok(Moment::Offset(offset, times)),
            Some(AtModifier::Start) => self.whole.first,
            Some(AtModifier::End) => self.whole.last,
            Some(AtModifier::At(time)) => {
                millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::MAX))?
            }
        };
        Ok(Moment::At(at - offset))
    }
}

fn matching(modifier: &BinModifier) -> Result<String> {
    if modifier.fill_values != Default::default() {
        return Err(Refusal::forbidden("only admins can use `fill`"));
    }
    let clause = |word: &str, labels: &Labels| format!(" {word} ({labels})");
    let labels = match &modifier.matching {
        Some(LabelModifier::Include(labels)) => clause("on", labels),
        Some(LabelModifier::Exclude(labels)) => clause("ignoring", labels),
        None => String::new(),
    };
    let group = match &modifier.card {
        VectorMatchCardinality::ManyToOne(labels) => clause("group_left", labels),
        VectorMatchCardinality::OneToMany(labels) => clause("group_right", labels),
        VectorMatchCardinality::OneToOne | VectorMatchCardinality::ManyToMany => String::new(),
    };
    Ok(format!("{}{labels}{group}", if modifier.return_bool { " bool" } else { "" }))
}

fn bare(mut expr: &Expr) -> &Expr {
    while let Expr::Paren(brackets) = expr {
        expr = &brackets.expr;
    }
    expr
}

fn millis(duration: Duration) -> Result<Millis> {
    let millis = Millis::try_from(duration.as_millis()).ok().filter(|&millis| millis <= LATEST);
    millis.ok_or_else(|| Refusal::bad("times are from 1970 on, and they and durations within 250y"))
}

fn length(duration: Duration) -> Result<Millis> {
    let length = Some(millis(duration)?).filter(|&length| length > 0);
    length.ok_or_else(|| Refusal::bad("a range or step is at least 1ms"))
}

#[cfg(test)]
mod tests {
    use super::super::claim::Claims;
    use super::super::claim::tests::{claim, run};
    use super::super::selector::parse;
    use super::*;
    use crate::accounting::{HOUR, SECOND};

    fn rewritten(query: &str) -> Result<String> {
        let own = claim(&[run(100, 130, "n1", "a")], &[]);
        let claims = Claims::from(["1", "2[3]"].map(|id| (id.to_owned(), own.clone())));
        let times = Times { first: 0, last: 24 * HOUR, step: Some(15 * SECOND) };
        rewrite(&parse(query)?, times, Confiner::new(&claims, &["grid".to_owned()]))
            .map(|it| it.query)
    }

    #[test]
    fn what_cannot_be_confined_is_refused() {
        for (query, cause) in [
            ("up", "does not list your jobs"),
            (r#"a{uuid=~"1|"}"#, "does not list your jobs"),
            (r#"a{uuid=~"1.*"}"#, "does not list your jobs"),
            (r#"a{uuid=~"(1)|(3)"}"#, "does not list your jobs"),
            (r#"a{uuid!~"3"}"#, "does not list your jobs"),
            (r#"a{uuid!="3"}"#, "does not list your jobs"),
            (r#"a{UUID="1"}"#, "does not list your jobs"),
            (r#"a{b='uuid="1"'} # uuid="1""#, "does not list your jobs"),
            (r#"a{uuid="1"} or a"#, "does not list your jobs"),
            (r#"topk(scalar(up), a{uuid="1"})"#, "does not list your jobs"),
            (r#"quantile_over_time(scalar(up), a{uuid="1"}[1m])"#, "does not list your jobs"),
            (r#"a{uuid=~"1|3"}"#, r#"no job "3" of yours"#),
            (r#"grid{uuid="3"}"#, r#"no job "3" of yours"#),
            (r#"{__name__=~"grid|up"}"#, "must name one metric"),
            (r#"a{uuid="1" or uuid="3"}"#, "`or` within a selector"),
            (r#"info(a{uuid="1"})"#, "only admins can use `info`"),
            (r#"a{uuid="1"} @ -1"#, "from 1970 on"),
            (r#"rate(a{uuid="1"}[300y])"#, "within 250y"),
            (r#"rate(a{uuid="1"}[1e30])"#, "not valid PromQL"),
            (r#"a{uuid=~"1|2\\[3\\]"}[1d]"#, "one run at a time"),
            (r#"max_over_time(rate(a{uuid="1"}[1h])[1d:])"#, "give the subquery a step"),
            (r#"max_over_time(rate(a{uuid="1"}[1h])[1d:1ms])"#, "over 1000 parts"),
            (&format!("{}grid", "-".repeat(5000)), "500 brackets and operators"),
        ] {
            let reason = rewritten(query).unwrap_err().reason;
            assert!(reason.contains(cause), "{query}: {reason}");
        }
    }

    #[test]
    fn the_deepest_queries_fit_a_threads_stack() {
        for (before, after) in [("abs(", ")"), ("sum(", ")"), ("grid+", ""), ("grid^", "")] {
            let nested = |depth| format!("{}grid{}", before.repeat(depth), after.repeat(depth));
            assert!(rewritten(&nested(MAX_DEPTH)).is_ok());
            assert!(rewritten(&nested(500)).unwrap_err().reason.contains("nested 100 deep"));
        }
    }

    #[test]
    fn patterns_reach_the_engine_as_they_are_and_are_not_compiled() {
        let query = "# it's\ngrid{a=~`\\w{9999}`, b !~ # \"\n 'x\\'=~#', c=\"=~\", d!=\"\"}";
        let expected = r#"({__name__="grid",a=~"\\w{9999}",b!~"x'=~#",c="=~",d!="",uuid=""})"#;
        assert_eq!(rewritten(query).unwrap(), expected);
    }

    #[test]
    fn the_tree_is_printed_with_its_brackets() {
        let grid = r#"({__name__="grid",uuid=""})"#;
        for (query, expected) in [
            ("1+2*3 # up", "(1) + ((2) * (3))".to_owned()),
            ("-2^2", "-((2) ^ (2))".to_owned()),
            ("2^3^2 > bool -Inf", "((2) ^ ((3) ^ (2))) > bool (-Inf)".to_owned()),
            (
                "grid/ignoring()group_left grid",
                format!("({grid}) / ignoring () group_left () ({grid})"),
            ),
            (
                "count_values without() (`a\"`, grid)",
                format!(r#"count_values without () ("a\"", {grid})"#),
            ),
            ("grid[1m:] @ end() offset 1m", format!("({grid})[60000ms:] @ 86340.000")),
        ] {
            assert_eq!(rewritten(query).unwrap(), expected);
        }
    }
}
