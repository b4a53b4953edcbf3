//! Walks an expression.

use std::sync::Arc;

use arrow_arith::boolean::{and_kleene, is_null, not, or_kleene};
use arrow_arith::numeric;
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, LargeStringArray, NullArray,
    RecordBatch,
};
use arrow_cast::cast;
use arrow_ord::cmp;
use arrow_schema::{DataType, Fields};
use arrow_string::like;
use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    UnaryOperator,
};

use super::compare::{Value, any_item, combine, is_among};
use super::{Complaint, Outcome};

pub(super) struct Scope<'a>(pub &'a RecordBatch);

fn unsupported<T>(what: impl std::fmt::Display) -> Outcome<T> {
    Err(Complaint(format!("{what:.100} is not supported")))
}

fn find(fields: &Fields, columns: &[ArrayRef], name: &Ident) -> Outcome<ArrayRef> {
    let exact = fields.iter().position(|field| *field.name() == name.value);
    let found =
        exact.or(fields.iter().position(|field| field.name().eq_ignore_ascii_case(&name.value)));
    let hint = if name.quote_style.is_some() { " (text goes in single quotes)" } else { "" };
    found
        .map(|at| columns[at].clone())
        .ok_or_else(|| Complaint(format!("there is no column {name}{hint}")))
}

fn literal(value: &ast::Value) -> Outcome<Value> {
    Ok(match value {
        ast::Value::Number(text, _) => match (text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(whole), _) => Value::constant(Int64Array::from(vec![whole])),
            (_, Ok(real)) => Value::constant(Float64Array::from(vec![real])),
            _ => return unsupported(text),
        },
        ast::Value::SingleQuotedString(text) => {
            Value::constant(LargeStringArray::from(vec![&**text]))
        }
        ast::Value::Boolean(truth) => Value::constant(BooleanArray::from(vec![*truth])),
        ast::Value::Null => Value::constant(NullArray::new(1)),
        other => return unsupported(other),
    })
}

impl Scope<'_> {
    pub fn condition(&self, expr: &Expr) -> Outcome<BooleanArray> {
        let value = self.value(expr)?;
        if !matches!(value.array.data_type(), DataType::Boolean | DataType::Null) {
            return Err(Complaint(format!(
                "{:.100} is {}, not a condition",
                expr.to_string(),
                value.kind()
            )));
        }
        Ok(cast(&value.spread(self.0.num_rows())?, &DataType::Boolean)?.as_boolean().clone())
    }

    fn values<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Outcome<Vec<Value>> {
        exprs.into_iter().map(|expr| self.value(expr)).collect()
    }

    fn value(&self, expr: &Expr) -> Outcome<Value> {
        let columns = (self.0.schema_ref().fields(), self.0.columns());
        match expr {
            Expr::Nested(inner) => self.value(inner),
            Expr::Value(value) => literal(&value.value),
            Expr::Identifier(name) => find(columns.0, columns.1, name).map(Value::column),
            Expr::CompoundIdentifier(names) => {
                let part = |outer: ArrayRef, name| match outer.as_struct_opt() {
                    Some(record) => find(record.fields(), record.columns(), name),
                    None => Err(Complaint(format!("there is no column {expr}"))),
                };
                names[1..]
                    .iter()
                    .try_fold(find(columns.0, columns.1, &names[0])?, part)
                    .map(Value::column)
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => combine(
                &Value::constant(Int64Array::from(vec![0])),
                &self.value(expr)?,
                numeric::sub,
            ),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Function(call) => self.call(call),
            _ => Ok(Value::column(Arc::new(self.predicate(expr)?))),
        }
    }

    fn binary(&self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Outcome<Value> {
        use BinaryOperator::*;
        if let And | Or = op {
            let join = if *op == And { and_kleene } else { or_kleene };
            return Ok(Value::column(Arc::new(join(
                &self.condition(left)?,
                &self.condition(right)?,
            )?)));
        }
        let (a, b) = (&self.value(left)?, &self.value(right)?);
        let value = match op {
            Eq => combine(a, b, cmp::eq),
            NotEq => combine(a, b, cmp::neq),
            Lt => combine(a, b, cmp::lt),
            LtEq => combine(a, b, cmp::lt_eq),
            Gt => combine(a, b, cmp::gt),
            GtEq => combine(a, b, cmp::gt_eq),
            Plus => combine(a, b, numeric::add),
            Minus => combine(a, b, numeric::sub),
            Multiply => combine(a, b, numeric::mul),
            Modulo => combine(a, b, numeric::rem),
            // As in DuckDB and Python, so that width / height is a ratio.
            Divide => combine(
                &combine(a, &Value::constant(Float64Array::from(vec![1.0])), numeric::mul)?,
                b,
                numeric::div,
            ),
            _ => return unsupported(op),
        };
        value.map_err(|it| Complaint(format!("in {left} {op} {right}: {}", it.0)))
    }

    fn predicate(&self, expr: &Expr) -> Outcome<BooleanArray> {
        let rows = self.0.num_rows();
        let truth = |value: Value| Ok(value.spread(rows)?.as_boolean().clone()) as Outcome<_>;
        let is = |inner, wanted| {
            Ok(self.condition(inner)?.iter().map(|it| Some(it == Some(wanted))).collect())
                as Outcome<BooleanArray>
        };
        let (found, is_negated) = match expr {
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => (self.condition(expr)?, true),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                (is_null(&self.value(inner)?.spread(rows)?)?, matches!(expr, Expr::IsNotNull(_)))
            }
            Expr::IsTrue(inner) => (is(inner, true)?, false),
            Expr::IsNotTrue(inner) => (is(inner, true)?, true),
            Expr::IsFalse(inner) => (is(inner, false)?, false),
            Expr::IsNotFalse(inner) => (is(inner, false)?, true),
            Expr::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                (is_among(&self.value(expr)?, &self.values(list)?, rows)?, *negated)
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                (is_among(&self.value(left)?, &self.choices(right)?, rows)?, false)
            }
            Expr::Between { expr, negated, low, high } => {
                let side = |op, bound| truth(self.binary(expr, &op, bound)?);
                (
                    and_kleene(
                        &side(BinaryOperator::GtEq, low)?,
                        &side(BinaryOperator::LtEq, high)?,
                    )?,
                    *negated,
                )
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char: None }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char: None } => {
                let kernel =
                    if matches!(expr, Expr::Like { .. }) { like::like } else { like::ilike };
                (truth(combine(&self.value(text)?, &self.value(pattern)?, kernel)?)?, *negated)
            }
            other => return unsupported(other.to_string()),
        };
        Ok(if is_negated { not(&found)? } else { found })
    }

    /// The items of `[a, b]`, or one list column.
    fn choices(&self, expr: &Expr) -> Outcome<Vec<Value>> {
        match expr {
            Expr::Array(array) => self.values(&array.elem),
            other => self.values([other]),
        }
    }

    fn call(&self, call: &ast::Function) -> Outcome<Value> {
        let FunctionArguments::List(list) = &call.args else {
            return unsupported(call.to_string());
        };
        let plain = list.args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            other => unsupported(other.to_string()),
        });
        let arguments = plain.collect::<Outcome<Vec<_>>>()?;
        let Some(first) = arguments.first().map(|it| self.value(it)).transpose()? else {
            return unsupported(call.to_string());
        };
        let text = cast(&first.array, &DataType::LargeUtf8).ok().filter(|_| first.kind() == "text");
        let text = text.as_ref().map(|it| it.as_string::<i64>());
        let name = call.name.to_string().to_lowercase();
        let result: ArrayRef = match (&*name, &arguments[1..], first.as_list(), text) {
            (
                "list_contains" | "array_contains" | "contains" | "list_has_any",
                [wanted],
                Some(list),
                _,
            ) => {
                let marks = is_among(
                    &Value::column(list.values().clone()),
                    &self.constants(wanted)?,
                    list.values().len(),
                )?;
                Arc::new(any_item(&list, &marks))
            }
            ("len" | "length", [], Some(list), _) => Arc::new(Int64Array::new(
                list.offsets().lengths().map(|it| it as i64).collect(),
                list.nulls().cloned(),
            )),
            ("len" | "length", [], _, Some(text)) => Arc::new(
                text.iter().map(|it| Some(it?.chars().count() as i64)).collect::<Int64Array>(),
            ),
            ("lower", [], _, Some(text)) => Arc::new(
                text.iter().map(|it| it.map(str::to_lowercase)).collect::<LargeStringArray>(),
            ),
            _ => return unsupported(format!("{name}() of {}", first.kind())),
        };
        Ok(first.with(result))
    }

    fn constants(&self, expr: &Expr) -> Outcome<Vec<Value>> {
        let values = self.choices(expr)?;
        if values.iter().all(|it| it.is_constant) {
            Ok(values)
        } else {
            unsupported(format!("a column here ({expr})"))
        }
    }
}
