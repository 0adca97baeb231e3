//! Native HCL. `hcl-edit` parses it with positions, and `hcl-rs` evaluates whatever is not a literal.

use hcl::eval::{Context, Evaluate, FuncArgs, FuncDef, ParamType};
use hcl_edit::{
    Ident, Span as _,
    expr::{BinaryOperator, Expression, ForExpr, FuncCall, Object, ObjectKey, UnaryOperator},
    structure::{Block, Body, Structure},
    template::{ForDirective, Template},
    visit_mut::{self, VisitMut},
};

use super::{Dialect, Entry, Fault, Form, Node, Span, Value, budget::Budget, pieces, plain_number};

/// A value with a `for` may be this long, and have only one, since their cost multiplies.
const LOOP_LIMIT: usize = 16 << 10;
/// Of its length times its commas, which bound its turns.
const LOOP_OUTPUT_LIMIT: usize = 256 << 10;

pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Node, Fault> {
    parse_in(text, &context(dialect))
}

pub(super) fn parse_in(text: &str, context: &Context) -> Result<Node, Fault> {
    let budget = Budget::default();
    let mut entries = Vec::new();
    for piece in pieces::pieces(text)? {
        let body = hcl_edit::parser::parse_body(&text[piece.clone()]).map_err(|error| {
            let at = piece.start + error.location().offset();
            (at..at, error.message().replace('\n', "; "))
        })?;
        entries.extend(Piece { text, start: piece.start, context, budget: &budget }.entries(body)?);
    }
    Ok(Node { span: 0..0, value: Value::Object(entries) })
}

/// A string of a JSON policy file.
pub(super) fn template(text: &str) -> Result<String, String> {
    pieces::check_template(text)?;
    let mut template: Template = text
        .parse()
        .map_err(|error: hcl_edit::parser::Error| format!("{}; a literal ${{ is written $${{", error.message()))?;
    let mut guard = Guard::default();
    guard.visit_template_mut(&mut template);
    guard.check(text)?;
    hcl::Template::from(template).evaluate(&context(Dialect::PolicyFile)).map_err(|error| explain(&error))
}

/// Turns a part of a text, as the library has parsed it, into our tree.
struct Piece<'a> {
    /// The whole text, and where in it the part starts.
    text: &'a str,
    start: usize,
    context: &'a Context<'a>,
    budget: &'a Budget,
}

impl Piece<'_> {
    fn span(&self, within: Option<Span>) -> Span {
        let within = within.unwrap_or_default();
        self.start + within.start..self.start + within.end
    }

    fn entries(&self, body: Body) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::with_capacity(body.len());
        for structure in body {
            entries.push(match structure {
                Structure::Attribute(attribute) => Entry {
                    key: attribute.key.as_str().into(),
                    span: self.span(attribute.key.span()),
                    form: Form::Attribute,
                    node: self.expression(attribute.value)?,
                },
                Structure::Block(block) => self.block(block)?,
            });
        }
        Ok(entries)
    }

    fn block(&self, block: Block) -> Result<Entry, Fault> {
        let last_word = block.labels.last().map_or(block.ident.span(), |label| label.span());
        let span = self.span(block.ident.span()).start..self.span(last_word).end;
        self.budget.spend(span.len() + 32 * block.labels.len(), &span)?;
        Ok(Entry {
            key: block.ident.as_str().into(),
            form: Form::Block(block.labels.iter().map(|label| label.as_str().into()).collect()),
            node: Node { span: span.clone(), value: Value::Object(self.entries(block.body)?) },
            span,
        })
    }

    fn expression(&self, expression: Expression) -> Result<Node, Fault> {
        let span = self.span(expression.span());
        let value = match expression {
            Expression::Object(object) => self.object(object, &span)?,
            mut other => {
                let mut guard = Guard::default();
                guard.visit_expr_mut(&mut other);
                let evaluate =
                    |()| hcl::Expression::from(other).evaluate(self.context).map_err(|error| explain(&error));
                match guard.check(self.text.get(span.clone()).unwrap_or_default()).and_then(evaluate) {
                    Ok(value) => self.settled(value, &span)?,
                    Err(why) => self.budget.spend(why.len(), &span).map(|()| Value::Invalid(why))?,
                }
            }
        };
        Ok(Node { span, value })
    }

    fn object(&self, object: Object, span: &Span) -> Result<Value, Fault> {
        self.budget.spend(0, span)?;
        let mut entries = Vec::with_capacity(object.len());
        for (key, value) in object {
            let span = self.span(key.span());
            let key = match key {
                ObjectKey::Ident(ident) => ident.as_str().into(),
                ObjectKey::Expression(key) => match self.expression(key)?.value {
                    Value::Scalar(key) => key,
                    _ => return Ok(Value::Invalid("a key must be a name or a string".into())),
                },
            };
            entries.push(Entry { key, span, form: Form::Attribute, node: self.expression(value.into_expr())? });
        }
        Ok(Value::Object(entries))
    }

    fn settled(&self, value: hcl::Value, span: &Span) -> Result<Value, Fault> {
        self.budget.spend(value.as_str().map_or(0, str::len), span)?;
        let node = |value| Ok::<_, Fault>(Node { span: span.clone(), value: self.settled(value, span)? });
        let entry = |(key, value)| Ok(Entry { key, span: span.clone(), form: Form::Attribute, node: node(value)? });
        Ok(match value {
            hcl::Value::Null => Value::Null,
            hcl::Value::Bool(flag) => Value::Scalar(flag.to_string()),
            hcl::Value::Number(number) => Value::Scalar(plain_number(&number.to_string())),
            hcl::Value::String(text) => Value::Scalar(text),
            hcl::Value::Array(items) => Value::List(items.into_iter().map(node).collect::<Result<_, _>>()?),
            hcl::Value::Object(entries) => Value::Object(entries.into_iter().map(entry).collect::<Result<_, Fault>>()?),
        })
    }
}

/// The library's own text quotes the expression, which may hold a secret.
fn explain(error: &hcl::eval::Error) -> String {
    use hcl::eval::ErrorKind::{FuncCall, UndefinedFunc, UndefinedVar};
    match error.kind() {
        UndefinedVar(_) => "there are no variables here; put text in quotes, and write a literal ${ as $${".into(),
        UndefinedFunc(name) => {
            format!("there is no function {name}; a policy file has only jsonencode, and a config has none")
        }
        FuncCall(name, why) if name.name.as_str() == ARITHMETIC => why.clone(),
        _ => "the types in this expression do not go together".into(),
    }
}

const ARITHMETIC: &str = "tidewright_arithmetic";

pub(super) fn context(dialect: Dialect) -> Context<'static> {
    let mut context = Context::new();
    context.declare_func(
        ARITHMETIC,
        FuncDef::builder().params([ParamType::Any, ParamType::Any, ParamType::Any]).build(arithmetic),
    );
    if dialect != Dialect::Config {
        context.declare_func("jsonencode", FuncDef::builder().param(ParamType::Any).build(jsonencode));
    }
    context
}

fn arithmetic(args: FuncArgs) -> Result<hcl::Value, String> {
    let number = |index: usize| {
        args[index].as_f64().or_else(|| args[index].as_str()?.parse().ok()).ok_or("arithmetic needs numbers")
    };
    let (left, right): (f64, f64) = (number(1)?, number(2)?);
    let result = match args[0].as_str() {
        Some("+") => left + right,
        Some("-") => left - right,
        Some("*") => left * right,
        Some("/") => left / right,
        _ => left % right,
    };
    hcl::Number::from_f64(result).map(hcl::Value::Number).ok_or("this divides by zero or overflows".into())
}

/// With sorted keys and Go's escapes, so that a plugin gets the text that it got from nomad-autoscaler.
fn jsonencode(args: FuncArgs) -> Result<hcl::Value, String> {
    let mut value = serde_json::to_value(&args[0]).map_err(|error| error.to_string())?;
    value.sort_all_objects();
    let text = value.to_string();
    if text.len() as u64 > super::FILE_LIMIT {
        return Err("the result is too long".into());
    }
    Ok(text.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026").into())
}

/// Counts loops, and sends arithmetic through [`arithmetic`], since the library's own panics on `1 % 0`.
#[derive(Default)]
struct Guard {
    loops: usize,
}

impl Guard {
    fn check(&self, text: &str) -> Result<(), String> {
        let most_turns = || text.matches([',', '\n']).count() + 1;
        match self.loops {
            0 => Ok(()),
            1 if text.len() <= LOOP_LIMIT && text.len() * most_turns() <= LOOP_OUTPUT_LIMIT => Ok(()),
            _ => Err("a value may have one `for`, and then be up to 16 KiB long, or less if it has many items; write the rest out".into()),
        }
    }
}

impl VisitMut for Guard {
    fn visit_expr_mut(&mut self, node: &mut Expression) {
        use BinaryOperator::{Div, Minus, Mod, Mul, Plus};
        visit_mut::visit_expr_mut(self, node);
        let take = |part: &mut Expression| std::mem::replace(part, Expression::null());
        let args = match node {
            Expression::BinaryOp(op) if matches!(*op.operator, Plus | Minus | Mul | Div | Mod) => {
                vec![op.operator.as_str().into(), take(&mut op.lhs_expr), take(&mut op.rhs_expr)]
            }
            Expression::UnaryOp(op) if *op.operator == UnaryOperator::Neg => {
                vec!["-".into(), 0.into(), take(&mut op.expr)]
            }
            _ => return,
        };
        *node = FuncCall::new(Ident::new(ARITHMETIC), args.into_iter().collect::<hcl_edit::expr::FuncArgs>()).into();
    }

    fn visit_for_expr_mut(&mut self, node: &mut ForExpr) {
        self.loops += 1;
        visit_mut::visit_for_expr_mut(self, node);
    }

    fn visit_for_directive_mut(&mut self, node: &mut ForDirective) {
        self.loops += 1;
        visit_mut::visit_for_directive_mut(self, node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(expression: &str) -> Result<String, String> {
        let Value::Object(mut entries) =
            parse(&format!("a = {expression}\n"), Dialect::PolicyFile).map_err(|(_, why)| why)?.value
        else {
            unreachable!()
        };
        match entries.remove(0).node.value {
            Value::Scalar(text) => Ok(text),
            Value::Invalid(why) => Err(why),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn evaluates_as_nomad_autoscaler_does() {
        let cases = [
            ("70.0", "70"),
            ("1e6", "1000000"),
            ("123456789012345678", "123456789012345678"),
            ("-1", "-1"),
            ("2 + 3 * 4 - 1", "13"),
            ("10 - 2 - 3", "5"),
            ("7 / 2", "3.5"),
            ("1 < 2 ? \"a\" : \"b\"", "a"),
            ("\"${1 + 1}m $${x}\"", "2m ${x}"),
            ("\"a\\\\d \\\"${1}\\\"\"", "a\\d \"1\""),
            ("<<-EOT\n  up{a=\"\\d\"}\n  EOT", "up{a=\"\\d\"}\n"),
            ("jsonencode({ b = [1, true], a = \"<\" })", r#"{"a":"\u003c","b":[1,true]}"#),
        ];
        for (expression, expected) in cases {
            assert_eq!(value_of(expression).as_deref(), Ok(expected), "{expression}");
        }
    }

    #[test]
    fn bad_arithmetic_and_runaway_input_are_errors() {
        for expression in
            ["1 % 0", "1 / 0", "\"${1 % 0}\"", "[for n in [0] : 1 % n][0]", "1e308 * 1e308", "<<E\n${1 % 0}\nE"]
        {
            assert_eq!(value_of(expression), Err("this divides by zero or overflows".into()), "{expression}");
        }
        assert!(value_of("[for a in [1] : [for b in [1] : b]]").unwrap_err().contains("one `for`"));
        assert!(value_of(&"[".repeat(10_000)).unwrap_err().contains("depth"));
        assert!(value_of(&format!("[{}]", "1,".repeat(2_000_000))).unwrap_err().contains("too many parts"));
        assert!(value_of(&format!("[for a in [{0}] : [{0}]]", "1,".repeat(2000))).unwrap_err().contains("one `for`"));
        let lines: String = (0..400_000).map(|n| format!("a{n}=1\n")).collect();
        assert!(parse(&lines, Dialect::PolicyFile).unwrap_err().1.contains("too many values"));
        assert!(value_of(&format!("1{}", " + 1".repeat(100_000))).is_err());
    }
}
