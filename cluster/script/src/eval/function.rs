//! Functions as values, and calling them.

use std::rc::Rc;

use super::{Frame, Machine, Run};
use crate::data::{Heap, Value};
use crate::error::{Fault, Outcome, STACK_OVERFLOW};
use crate::library::{Builtin, Call, Class, Method};
use crate::limits::MAX_CALL_DEPTH;
use crate::syntax::ast::Routine;

/// More than the most deeply nested routine needs, also in a build that is not optimised.
const STACK_NEEDED_BYTES: usize = 1 << 20;
/// With less than that left, a call goes on in a new stack of this size.
const STACK_BYTES: usize = 8 << 20;
/// What a call costs, beside its body.
const CALL_STEPS: usize = 2;

/// Something that can be called.
#[derive(Clone)]
pub enum Function<'a> {
    Lambda(&'a Routine, Rc<Frame<'a>>),
    /// One of the script's functions.
    Defined(&'a str),
    /// A static method of the class, or else a method of the first argument.
    Unbound(Option<&'static Class>, &'a str),
    /// A method of this value.
    Bound(Value<'a>, &'a str),
    /// A builtin that is given its first arguments, as comparators and collectors are.
    Partial {
        builtin: Builtin,
        given: Rc<[Value<'a>]>,
        arity: usize,
    },
}

impl Function<'_> {
    /// How many arguments it takes, where that does not depend on the call.
    pub fn arity(&self) -> Option<usize> {
        match self {
            Function::Lambda(routine, _) => Some(routine.params.len()),
            Function::Partial { arity, .. } => Some(*arity),
            _ => None,
        }
    }
}

impl<'a> Run<'a> {
    /// Every call passes through here, which bounds the stack.
    pub fn apply(
        mut self,
        heap: &mut Heap<'a>,
        function: Function<'a>,
        args: &[Value<'a>],
    ) -> Outcome<Value<'a>> {
        self.calls += 1;
        if self.calls > MAX_CALL_DEPTH {
            let message = format!("calls are nested deeper than the limit of {MAX_CALL_DEPTH}");
            return Err(Fault::new(STACK_OVERFLOW, message));
        }
        heap.budget.spend(CALL_STEPS)?;
        if stacker::remaining_stack().is_some_and(|left| left >= STACK_NEEDED_BYTES) {
            return self.dispatch(heap, function, args);
        }
        stacker::grow(STACK_BYTES, || self.dispatch(heap, function, args))
    }

    fn dispatch(
        self,
        heap: &mut Heap<'a>,
        function: Function<'a>,
        args: &[Value<'a>],
    ) -> Outcome<Value<'a>> {
        match function {
            Function::Lambda(routine, frame) => self.enter(heap, routine, Some(frame), args),
            Function::Defined(name) => {
                let overloads = self.program.functions.get(name).map_or(&[][..], Vec::as_slice);
                heap.budget.scan(name.len() + overloads.len())?;
                let routine = overloads.iter().find(|it| it.params.len() == args.len());
                self.enter(heap, routine.ok_or_else(|| misfit(args))?, None, args)
            }
            Function::Unbound(class, name) => match class
                .and_then(|it| it.function(name, args.len()))
            {
                Some(builtin) => Call { heap, run: self, this: &Value::Null, args }.start(builtin),
                None => {
                    let (this, args) = args.split_first().ok_or_else(|| misfit(args))?;
                    self.send(heap, this, name, args)
                }
            },
            Function::Bound(this, name) => self.send(heap, &this, name, args),
            Function::Partial { builtin, given, arity } if arity == args.len() => {
                let args = &[&given, args].concat();
                Call { heap, run: self, this: &Value::Null, args }.start(builtin)
            }
            Function::Partial { .. } => Err(misfit(args)),
        }
    }

    fn send(
        self,
        heap: &mut Heap<'a>,
        this: &Value<'a>,
        name: &str,
        args: &[Value<'a>],
    ) -> Outcome<Value<'a>> {
        let builtin = Method::find(name, args.len()).ok_or_else(|| misfit(args))?.on(this)?;
        Call { heap, run: self, this, args }.start(builtin)
    }

    fn enter(
        self,
        heap: &mut Heap<'a>,
        routine: &'a Routine,
        outer: Option<Rc<Frame<'a>>>,
        args: &[Value<'a>],
    ) -> Outcome<Value<'a>> {
        if args.len() != routine.params.len() && !(routine.is_implicit && args.is_empty()) {
            return Err(misfit(args));
        }
        let mut machine = Machine::new(heap, self, routine.slots, outer)?;
        for (param, arg) in routine.params.iter().zip(args) {
            machine.set_local(*param, arg.clone())?;
        }
        machine.execute(&routine.body)?;
        let result = machine.result.unwrap_or_default();
        heap.assign(routine.result, result)
    }
}

fn misfit(args: &[Value<'_>]) -> Fault {
    Fault::illegal(format!("the function does not take [{}] arguments", args.len()))
}
