//! A type checker for selectors. The CEL crate has none, so without this a misspelt field would
//! fail only on the host, and `disk.size != 'big'` would match every disk.

use std::collections::BTreeMap;
use std::fmt;

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr};
use cel::objects::Key;
use cel::{IdedExpr, Value};

use super::environment::Environment;
use super::{MAX_NESTING, too_deep};
use crate::problem::excerpt;
use crate::{Mac, suggest};

const MAX_LOOPS: usize = 2;
/// A step is one part of the expression, evaluated once. This bounds time, and memory too.
const MAX_STEPS: usize = 50_000;
/// How many items a list among the facts is taken to have.
const FEWEST_TURNS: usize = 8;
/// A pattern is compiled each time that it is used.
const PATTERN_STEPS: usize = 200;
const MAX_PATTERN_BYTES: usize = 256 << 10;

const FUNCTIONS: &[&str] = &[
    "glob",
    "mac",
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "bool",
    "dyn",
    "has",
    "all",
    "exists",
    "exists_one",
    "filter",
    "map",
];

#[derive(Clone, PartialEq)]
enum Type {
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Null,
    List(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Object(&'static str, BTreeMap<String, Type>),
    /// Known only when evaluated.
    Dyn,
}

/// Checks `expression`, respells its MAC literals as `mac()` prints them, and gives its depth.
pub(super) fn check(expression: &mut IdedExpr, environment: Environment) -> Result<usize, String> {
    let typed = |(name, value): (&'static str, Value)| (name.to_owned(), Type::of(name, &value));
    let scope = environment.blank().into_iter().map(typed).collect();
    let mut checker = Checker { scope, depth: 0, deepest: 0, loops: 0, steps: 0, turns: 1 };
    match checker.infer(expression)? {
        Type::Bool => Ok(checker.deepest),
        other => {
            Err(format!("the expression gives {other}, not true or false; compare it with `==`"))
        }
    }
}

/// Every variable that has fields, with each field and its type.
#[cfg(test)]
pub fn fields() -> Vec<(&'static str, String, String)> {
    let mut all = Vec::new();
    for (name, value) in [Environment::Link.blank(), Environment::Volume.blank()].concat() {
        if let Type::Object(_, fields) = Type::of(name, &value) {
            all.extend(fields.into_iter().map(|(field, kind)| (name, field, kind.to_string())));
        }
    }
    all
}

struct Checker {
    scope: Vec<(String, Type)>,
    depth: usize,
    deepest: usize,
    loops: usize,
    steps: usize,
    /// How often the loops around this point may run it.
    turns: usize,
}

impl Checker {
    fn infer(&mut self, expression: &mut IdedExpr) -> Result<Type, String> {
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        if self.depth > MAX_NESTING {
            return Err(too_deep());
        }
        self.spend(1)?;
        let found = match &mut expression.expr {
            Expr::Literal(literal) => Type::of_literal(literal),
            Expr::Ident(name) => self.variable(name)?,
            Expr::Select(select) => self.select(select)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => Type::List(self.common(&mut list.elements)?.into()),
            Expr::Map(map) => {
                let pairs = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => Some((&mut entry.key, &mut entry.value)),
                    EntryExpr::StructField(_) => None,
                });
                let (keys, values): (Vec<_>, Vec<_>) = pairs.unzip();
                Type::Map(self.common(keys)?.into(), self.common(values)?.into())
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("a selector cannot build a message".into());
            }
        };
        self.depth -= 1;
        Ok(found)
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps += steps * self.turns;
        if self.steps > MAX_STEPS {
            return Err(format!("its loops could take more than the limit of {MAX_STEPS} steps"));
        }
        Ok(())
    }

    /// The type that all the items have, or else `Dyn`.
    fn common<'a>(
        &mut self,
        items: impl IntoIterator<Item = &'a mut IdedExpr>,
    ) -> Result<Type, String> {
        let types =
            items.into_iter().map(|item| self.infer(item)).collect::<Result<Vec<_>, _>>()?;
        let same = |one: Type, other: Type| if one == other { one } else { Type::Dyn };
        Ok(types.into_iter().reduce(same).unwrap_or(Type::Dyn))
    }

    fn variable(&self, name: &str) -> Result<Type, String> {
        let found = self.scope.iter().rev().find(|(known, _)| known == name);
        found.map(|(_, found)| found.clone()).ok_or_else(|| {
            let known = self.scope.iter().map(|(known, _)| known.as_str());
            let fix = match suggest::closest(name, known) {
                Some(known) => format!("did you mean `{known}`?"),
                None => {
                    format!("put text in quotes, and start a field with `{}.`", self.scope[0].0)
                }
            };
            format!("there is no variable `{}`; {fix}", excerpt(name))
        })
    }

    fn select(&mut self, select: &mut SelectExpr) -> Result<Type, String> {
        let field = excerpt(&select.field);
        let found = match self.infer(&mut select.operand)? {
            Type::Object("link", _) if field == "name" => {
                return Err("`link` has no `name`, since names can change; select by \
                            `mac(link.permanent_addr)` or `link.bus_path`"
                    .into());
            }
            Type::Object(object, mut fields) => fields.remove(&field).ok_or_else(|| {
                let known: Vec<&str> = fields.keys().map(String::as_str).collect();
                format!("`{object}` has no field `{field}`; {}", suggest::fix(&field, &known))
            })?,
            Type::Map(_, value) => *value,
            Type::Dyn => Type::Dyn,
            other => return Err(format!("{other} has no field `{field}`")),
        };
        Ok(if select.test { Type::Bool } else { found })
    }

    fn comprehension(&mut self, parts: &mut ComprehensionExpr) -> Result<Type, String> {
        self.loops += 1;
        if self.loops > MAX_LOOPS {
            return Err(format!(
                "loops such as `exists` are nested deeper than the limit of {MAX_LOOPS}"
            ));
        }
        let (steps, turns) = (self.steps, self.turns);
        let item = match self.infer(&mut parts.iter_range)? {
            Type::List(item) | Type::Map(item, _) => *item,
            Type::Dyn => Type::Dyn,
            other => return Err(format!("cannot loop over {other}")),
        };
        // No list has more items than the steps that it took to make.
        let items = ((self.steps - steps) / turns).max(FEWEST_TURNS);
        let outer = self.scope.len();
        let accumulator = self.infer(&mut parts.accu_init)?;
        self.scope.push((parts.accu_var.clone(), accumulator));
        self.scope.push((parts.iter_var.clone(), item));
        self.turns *= items;
        self.infer(&mut parts.loop_cond)?;
        self.scope[outer].1 = self.infer(&mut parts.loop_step)?;
        self.turns = turns;
        let result = self.infer(&mut parts.result)?;
        self.scope.truncate(outer);
        self.loops -= 1;
        Ok(result)
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<Type, String> {
        let is_method = call.target.is_some();
        let name = call.func_name.as_str();
        let is_operator = name.contains(|letter: char| !letter.is_alphanumeric() && letter != '_');
        if !is_operator && !FUNCTIONS.contains(&name) {
            return Err(format!(
                "there is no function `{}`; {}",
                excerpt(name),
                suggest::fix(name, FUNCTIONS)
            ));
        }
        let mut operands: Vec<_> =
            call.target.as_deref_mut().into_iter().chain(&mut call.args).collect();
        let types = operands
            .iter_mut()
            .map(|operand| self.infer(operand))
            .collect::<Result<Vec<_>, _>>()?;
        let result =
            if is_operator { operator(name, &types) } else { function(name, is_method, &types) };
        let result = result.ok_or_else(|| mismatch(name, &types))?;
        respell_macs(name, &mut operands)?;
        if name == "matches" {
            self.spend(PATTERN_STEPS)?;
            check_pattern(call)?;
        }
        Ok(result)
    }
}

fn operator(name: &str, operands: &[Type]) -> Option<Type> {
    use Type::*;
    let arithmetic = |one: &Type, other| {
        one.unify(other).filter(|both| matches!(both, Int | Uint | Double | Dyn))
    };
    match (name, operands) {
        ("_&&_" | "_||_", [Bool | Dyn, Bool | Dyn]) => Some(Bool),
        ("!_" | "@not_strictly_false", [Bool | Dyn]) => Some(Bool),
        ("_?_:_", [Bool | Dyn, one, other]) => one.unify(other),
        ("_==_" | "_!=_", [one, other]) => one.unify(other).map(|_| Bool),
        ("_<_" | "_<=_" | "_>_" | "_>=_", [one, other]) => match one.unify(other)? {
            List(_) | Map(..) | Object(..) | Null => None,
            _ => Some(Bool),
        },
        ("_+_", [one @ (String | Bytes | List(_)), other]) => one.unify(other),
        ("_+_" | "_-_" | "_*_" | "_/_" | "_%_", [one, other]) => arithmetic(one, other),
        ("-_", [number @ (Int | Double | Dyn)]) => Some(number.clone()),
        ("@in", [one, List(item) | Map(item, _)]) => one.unify(item).map(|_| Bool),
        ("@in", [_, Dyn]) => Some(Bool),
        ("_[_]", [List(item), Int | Dyn]) => Some(*item.clone()),
        ("_[_]", [Map(key, value), index]) => index.unify(key).map(|_| *value.clone()),
        ("_[_]", [Dyn, _]) => Some(Dyn),
        _ => None,
    }
}

fn function(name: &str, is_method: bool, operands: &[Type]) -> Option<Type> {
    use Type::*;
    match (name, is_method, operands) {
        ("size", _, [String | Bytes | List(_) | Map(..) | Dyn]) => Some(Int),
        ("glob", false, [String | Dyn, String | Dyn])
        | ("contains" | "startsWith" | "endsWith", true, [String | Dyn, String | Dyn])
        | ("matches", _, [String | Dyn, String | Dyn])
        | ("bool", false, [Bool | String | Dyn]) => Some(Bool),
        ("mac", false, [Bytes | Dyn])
        | ("string", false, [Bool | Int | Uint | Double | String | Bytes | Dyn]) => Some(String),
        ("int", false, [Int | Uint | Double | String | Dyn]) => Some(Int),
        ("uint", false, [Int | Uint | Double | String | Dyn]) => Some(Uint),
        ("double", false, [Int | Uint | Double | String | Dyn]) => Some(Double),
        ("bytes", false, [String | Bytes | Dyn]) => Some(Bytes),
        ("dyn", false, [_]) => Some(Dyn),
        _ => None,
    }
}

fn mismatch(name: &str, operands: &[Type]) -> String {
    let has = |wanted: Type| operands.contains(&wanted);
    let fix = if has(Type::Uint) && (has(Type::Int) || has(Type::Double) || has(Type::String)) {
        "; write an unsigned whole number with a `u`, like `100u * GiB`"
    } else if has(Type::Bytes) && has(Type::String) {
        "; wrap the address in `mac(...)`"
    } else {
        ""
    };
    let types: Vec<String> = operands.iter().map(Type::to_string).collect();
    let types = if types.is_empty() { "nothing".into() } else { types.join(" and ") };
    format!("`{}` cannot be applied to {types}{fix}", name.replace(['_', '@'], ""))
}

/// `mac()` prints lower case with colons, so any other spelling beside it could never match.
fn respell_macs(name: &str, operands: &mut [&mut IdedExpr]) -> Result<(), String> {
    let is_mac =
        |operand: &IdedExpr| matches!(&operand.expr, Expr::Call(call) if call.func_name == "mac");
    let whole = match name {
        _ if !operands.iter().any(|operand| is_mac(operand)) => return Ok(()),
        "_==_" | "_!=_" | "@in" => true,
        "glob" | "contains" | "startsWith" | "endsWith" => false,
        _ => return Ok(()),
    };
    operands.iter_mut().try_for_each(|operand| respell_mac(operand, whole))
}

fn respell_mac(operand: &mut IdedExpr, whole: bool) -> Result<(), String> {
    match &mut operand.expr {
        Expr::List(list) => {
            list.elements.iter_mut().try_for_each(|item| respell_mac(item, whole))?
        }
        Expr::Literal(LiteralValue::String(text)) if !text.is_empty() => {
            let respelt = match text.parse::<Mac>() {
                Ok(mac) => mac.to_string(),
                Err(error) if whole => return Err(error.to_string()),
                Err(_) => text.to_lowercase().replace('-', ":"),
            };
            *text = respelt.into();
        }
        _ => {}
    }
    Ok(())
}

fn check_pattern(call: &CallExpr) -> Result<(), String> {
    let Some(Expr::Literal(LiteralValue::String(pattern))) = call.args.last().map(|it| &it.expr)
    else {
        return Ok(());
    };
    match regex::RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build() {
        Ok(_) => Ok(()),
        Err(regex::Error::CompiledTooBig(most)) => Err(format!(
            "the regular expression compiles to more than the limit of {} KiB; write `[a-z0-9]` for `\\w`",
            most >> 10
        )),
        Err(_) => Err("`matches` needs a valid regular expression; for `*` patterns use `glob(pattern, text)`".into()),
    }
}

impl Type {
    fn of(variable: &'static str, value: &Value) -> Self {
        match value {
            Value::Bool(_) => Self::Bool,
            Value::Int(_) => Self::Int,
            Value::UInt(_) => Self::Uint,
            Value::String(_) => Self::String,
            Value::Bytes(_) => Self::Bytes,
            // Every list among the facts is of strings.
            Value::List(_) => Self::List(Self::String.into()),
            Value::Map(object) => {
                let fields = object.map.iter().filter_map(|(key, value)| match key {
                    Key::String(name) => Some((name.to_string(), Self::of(variable, value))),
                    _ => None,
                });
                Self::Object(variable, fields.collect())
            }
            _ => Self::Dyn,
        }
    }

    fn of_literal(literal: &LiteralValue) -> Self {
        match literal {
            LiteralValue::Boolean(_) => Self::Bool,
            LiteralValue::Bytes(_) => Self::Bytes,
            LiteralValue::Double(_) => Self::Double,
            LiteralValue::Int(_) => Self::Int,
            LiteralValue::Null => Self::Null,
            LiteralValue::String(_) => Self::String,
            LiteralValue::UInt(_) => Self::Uint,
        }
    }

    /// The type that both can have.
    fn unify(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Dyn, known) | (known, Self::Dyn) => Some(known.clone()),
            (Self::List(one), Self::List(other)) => Some(Self::List(one.unify(other)?.into())),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                Some(Self::Map(key.unify(other_key)?.into(), value.unify(other_value)?.into()))
            }
            _ => (self == other).then(|| self.clone()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Null => "null",
            Self::List(item) => return write!(out, "list({item})"),
            Self::Map(..) => "map",
            Self::Object(name, _) => name,
            Self::Dyn => "dyn",
        })
    }
}
