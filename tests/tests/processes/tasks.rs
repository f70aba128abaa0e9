//! Update and delete by query as tasks, and routes that Pawl does not serve.
