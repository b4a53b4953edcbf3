//! SQL's WHERE clause, evaluated on the index.

mod compare;
mod evaluate;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use evaluate::Scope;
use sqlparser::ast::Expr;
use sqlparser::dialect::DuckDbDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

/// Bounds the depth of recursion. The values of an IN list do not count.
const MOST_TERMS: usize = 2000;

pub(crate) struct Filter(Expr);

impl Filter {
    pub fn parse(text: &str) -> Result<Self, String> {
        let tokens =
            Tokenizer::new(&DuckDbDialect, text).tokenize().map_err(|error| error.to_string())?;
        let is_term = |token: &&Token| {
            !matches!(
                token,
                Token::Whitespace(_)
                    | Token::Comma
                    | Token::Number(..)
                    | Token::SingleQuotedString(_)
            )
        };
        if tokens.iter().filter(is_term).count() > MOST_TERMS {
            return Err(format!("it has more than {MOST_TERMS} terms; use IN (...), or select"));
        }
        let mut parser = Parser::new(&DuckDbDialect).with_tokens(bracket_list_columns(tokens));
        let parsed =
            parser.parse_expr().and_then(|it| parser.expect_token(&Token::EOF).map(|_| it));
        parsed.map(Self).map_err(|error| error.to_string().replace("sql parser error: ", ""))
    }

    /// Which rows are kept. As in SQL, one for which the condition is NULL is not.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanBuffer, String> {
        let truth = Scope(rows).condition(&self.0).map_err(|cause| {
            let fields = rows.schema_ref().fields().iter();
            let columns: Vec<_> = fields
                .map(|it| format!("{} ({})", it.name(), compare::kind(it.data_type())))
                .collect();
            format!("{}; the columns are {}", cause.0, columns.join(", "))
        })?;
        Ok(arrow_array::Array::nulls(&truth)
            .map_or(truth.values().clone(), |it| it.inner() & truth.values()))
    }
}

/// Rewrites `x IN column` as `x IN (column)`, which the parser takes.
fn bracket_list_columns(tokens: Vec<Token>) -> Vec<Token> {
    let mut out: Vec<Token> = Vec::new();
    for token in tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))) {
        let follows_in =
            matches!(out.last(), Some(Token::Word(word)) if word.keyword == Keyword::IN);
        match token {
            Token::Word(_) if follows_in => out.extend([Token::LParen, token, Token::RParen]),
            token => out.push(token),
        }
    }
    out
}

/// What is wrong with a condition.
struct Complaint(String);

impl From<arrow_schema::ArrowError> for Complaint {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self(error.to_string())
    }
}

type Outcome<T> = Result<T, Complaint>;
