//! Function values, and the dispatch of calls to them.

use std::rc::Rc;

use super::{Evaluator, Frame, RunContext};
use crate::data::{Heap, Value};
use crate::error::{Fault, InterpResult, STACK_OVERFLOW};
use crate::library::{Builtin, BuiltinCall, Class, Method};
use crate::limits::MAX_CALL_DEPTH;
use crate::syntax::ast::FunctionDef;

/// More stack than the most deeply nested function body needs, even in an unoptimised build.
const MIN_REMAINING_STACK_BYTES: usize = 1 << 20;
/// The size of the new stack segment on which a call runs if less than the minimum remains.
const STACK_SEGMENT_BYTES: usize = 8 << 20;
/// The cost of a call, excluding its body.
const CALL_STEPS: usize = 2;

/// A callable value.
#[derive(Clone)]
pub enum Function<'a> {
    /// A lambda or a closure, with the frame that it captured.
    Lambda(&'a FunctionDef, Rc<Frame<'a>>),
    /// A function that the script defines, by name.
    Defined(&'a str),
    /// `Class::name`: a static method of the class, or else a method of the first argument.
    Unbound(Option<&'static Class>, &'a str),
    /// `value::name`: a method with a bound receiver.
    Bound(Value<'a>, &'a str),
    /// A builtin with its leading arguments already bound. Comparators and collectors use this.
    Partial { builtin: Builtin, bound_args: Rc<[Value<'a>]>, arity: usize },
}

impl Function<'_> {
    /// Returns the number of parameters, or `None` if the overload is chosen only at the call.
    pub fn arity(&self) -> Option<usize> {
        match self {
            Function::Lambda(definition, _) => Some(definition.params.len()),
            Function::Partial { arity, .. } => Some(*arity),
            _ => None,
        }
    }
}

impl<'a> RunContext<'a> {
    /// Calls a function. Every call of a `Function` goes through here, so this is the one place
    /// that limits the call depth.
    pub fn apply(
        mut self,
        heap: &mut Heap<'a>,
        function: Function<'a>,
        args: &[Value<'a>],
    ) -> InterpResult<Value<'a>> {
        self.call_depth += 1;
        if self.call_depth > MAX_CALL_DEPTH {
            let message = format!("calls are nested deeper than the limit of {MAX_CALL_DEPTH}");
            return Err(Fault::new(STACK_OVERFLOW, message));
        }
        heap.budget.charge_steps(CALL_STEPS)?;

        // The limits allow `MAX_CALL_DEPTH` calls with `MAX_DEPTH` levels of nesting in each, which
        // can exceed a thread's stack. So the stack grows on demand.
        if stacker::remaining_stack().is_some_and(|left| left >= MIN_REMAINING_STACK_BYTES) {
            return self.dispatch(heap, function, args);
        }
        stacker::grow(STACK_SEGMENT_BYTES, || self.dispatch(heap, function, args))
    }

    fn dispatch(
        self,
        heap: &mut Heap<'a>,
        function: Function<'a>,
        args: &[Value<'a>],
    ) -> InterpResult<Value<'a>> {
        match function {
            Function::Lambda(definition, frame) => {
                self.call_definition(heap, definition, Some(frame), args)
            }
            Function::Defined(name) => {
                let overloads = self.program.functions.get(name).map_or(&[][..], Vec::as_slice);
                heap.budget.charge_scan(name.len() + overloads.len())?;
                let definition = overloads.iter().find(|it| it.params.len() == args.len());
                self.call_definition(heap, definition.ok_or_else(|| wrong_arity(args))?, None, args)
            }
            Function::Unbound(class, name) => {
                match class.and_then(|it| it.static_method(name, args.len())) {
                    Some(builtin) => {
                        BuiltinCall { heap, run: self, this: &Value::Null, args }.invoke(builtin)
                    }
                    None => {
                        let (this, args) = args.split_first().ok_or_else(|| wrong_arity(args))?;
                        self.call_method(heap, this, name, args)
                    }
                }
            }
            Function::Bound(this, name) => self.call_method(heap, &this, name, args),
            Function::Partial { builtin, bound_args, arity } if arity == args.len() => {
                let args = &[&bound_args, args].concat();
                BuiltinCall { heap, run: self, this: &Value::Null, args }.invoke(builtin)
            }
            Function::Partial { .. } => Err(wrong_arity(args)),
        }
    }

    fn call_method(
        self,
        heap: &mut Heap<'a>,
        this: &Value<'a>,
        name: &str,
        args: &[Value<'a>],
    ) -> InterpResult<Value<'a>> {
        let builtin =
            Method::find(name, args.len()).ok_or_else(|| wrong_arity(args))?.resolve(this)?;
        BuiltinCall { heap, run: self, this, args }.invoke(builtin)
    }

    fn call_definition(
        self,
        heap: &mut Heap<'a>,
        definition: &'a FunctionDef,
        outer: Option<Rc<Frame<'a>>>,
        args: &[Value<'a>],
    ) -> InterpResult<Value<'a>> {
        if args.len() != definition.params.len()
            && !(definition.has_implicit_param && args.is_empty())
        {
            return Err(wrong_arity(args));
        }

        let mut evaluator = Evaluator::new(heap, self, definition.slots, outer)?;
        for (param, arg) in definition.params.iter().zip(args) {
            evaluator.set_local(*param, arg.clone())?;
        }
        evaluator.execute(&definition.body)?;
        let result = evaluator.result.unwrap_or_default();
        heap.assign(definition.result_type, result)
    }
}

fn wrong_arity(args: &[Value<'_>]) -> Fault {
    Fault::illegal_argument(format!("the function does not take [{}] arguments", args.len()))
}
