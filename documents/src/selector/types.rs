//! The types of CEL, and what each operator and function makes of them.

use std::collections::BTreeMap;
use std::fmt;

use cel::Value;
use cel::common::ast::LiteralValue;
use cel::objects::Key;

#[derive(Clone, PartialEq)]
pub enum Type {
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

pub fn operator(name: &str, operands: &[Type]) -> Option<Type> {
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

pub fn function(name: &str, is_method: bool, operands: &[Type]) -> Option<Type> {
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

pub fn mismatch(name: &str, operands: &[Type]) -> String {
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

impl Type {
    pub fn of(variable: &'static str, value: &Value) -> Self {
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

    pub fn of_literal(literal: &LiteralValue) -> Self {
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
