//! Rewrites an expression so that the evaluator cannot panic, overflow the stack or outgrow its allowance on it.

use std::mem;

use hcl::edit::{
    Ident,
    expr::{BinaryOperator, Expression, ForExpr, FuncArgs, FuncCall, TraversalOperator},
    template::ForTemplateExpr,
    visit_mut::{self, VisitMut},
};

/// The evaluator recurses for each `[*]` of a traversal.
const MAX_SPLATS: usize = 8;

pub(super) struct Tame;

impl Tame {
    /// Leaves `node` itself unpaid for: of `var.cells[id]`, only the last part is kept.
    fn visit_operand(&mut self, node: &mut Expression) {
        match node {
            Expression::Variable(_) => {}
            Expression::Traversal(traversal) => {
                let splats =
                    traversal.operators.iter().filter(|it| matches!(it.value(), TraversalOperator::FullSplat(_)));
                if splats.count() > MAX_SPLATS {
                    *node = call("unknown", Vec::new());
                    return;
                }
                self.visit_operand(&mut traversal.expr);
                traversal.operators.iter_mut().for_each(|it| self.visit_traversal_operator_mut(it));
            }
            _ => visit_mut::visit_expr_mut(self, node),
        }
    }
}

impl VisitMut for Tame {
    fn visit_expr_mut(&mut self, node: &mut Expression) {
        let makes_values = match node {
            Expression::Variable(_) => false,
            Expression::Traversal(traversal) => !traversal.expr.is_variable(),
            Expression::FuncCall(_) | Expression::ForExpr(_) => true,
            _ => {
                visit_mut::visit_expr_mut(self, node);
                return check_division(node);
            }
        };
        self.visit_operand(node);
        // Arguments are worked out in order, so `balance` comes first, and all but the result is then given back.
        let balance = makes_values.then(|| call("balance", Vec::new()));
        *node = call("paid", balance.into_iter().chain([take(node)]).collect());
    }

    fn visit_for_expr_mut(&mut self, node: &mut ForExpr) {
        let body_bytes = node.key_expr.iter().chain([&node.value_expr]).map(|it| cost(&it.to_string())).sum();
        visit_mut::visit_for_expr_mut(self, node);
        repeat(&mut node.intro.collection_expr, body_bytes);
    }

    fn visit_for_template_expr_mut(&mut self, node: &mut ForTemplateExpr) {
        let body_bytes = cost(&node.template.to_string());
        visit_mut::visit_for_template_expr_mut(self, node);
        repeat(&mut node.collection_expr, body_bytes);
    }
}

/// The evaluator panics on a zero divisor.
fn check_division(node: &mut Expression) {
    let Expression::BinaryOp(operation) = node else { return };
    let name = match operation.operator.value() {
        BinaryOperator::Div => "divide",
        BinaryOperator::Mod => "remainder",
        _ => return,
    };
    *node = call(name, vec![take(&mut operation.lhs_expr), take(&mut operation.rhs_expr)]);
}

/// About what the literals in `source` take as values.
fn cost(source: &str) -> u64 {
    (source.len() + (1 + crate::bulk::marks(source)) * size_of::<hcl::Value>()) as u64
}

fn repeat(collection: &mut Expression, body_bytes: u64) {
    *collection = call("paid_for_each", vec![take(collection), body_bytes.into()]);
}

fn call(name: &str, arguments: Vec<Expression>) -> Expression {
    FuncCall::new(Ident::new(name), FuncArgs::from(arguments)).into()
}

fn take(node: &mut Expression) -> Expression {
    mem::replace(node, Expression::null())
}
