//! Turns a list of a crate's public items into code that compiles only while each is as listed.

/// A value of any type, for code that is never run.
pub(crate) fn any<T>() -> T {
    unreachable!("the lists of public items are only compiled")
}

/// The declarations are Rust's, with types for arguments. A struct or an enum that ends in `..` may
/// grow; any other can be written as a literal, or matched with no wildcard, and so may not.
/// `impl TYPE: TRAIT, ...;` lists the traits that a type implements.
macro_rules! api {
    () => {};
    (const $($name:ident)::+: $type:ty; $($rest:tt)*) => {
        const _: fn() = || { let _: $type = $($name)::+; };
        api!($($rest)*);
    };
    (type $name:ty = $type:ty; $($rest:tt)*) => {
        const _: fn($name) -> $type = |same| same;
        api!($($rest)*);
    };
    (fn $($name:ident)::+($($argument:ty),*) $(-> $result:ty)?; $($rest:tt)*) => {
        const _: () = {
            // The reference gives the result's elided lifetimes something to refer to.
            fn call(_: &()) $(-> $result)? { $($name)::+($($crate::api::any::<$argument>()),*) }
        };
        api!($($rest)*);
    };
    (impl $type:ty: $($bound:path),+; $($rest:tt)*) => {
        const _: fn() = || {
            fn implements<T: $($bound +)+>() {}
            implements::<$type>();
        };
        api!($($rest)*);
    };
    (struct $($name:ident)::+ { $($field:ident: $type:ty,)* .. } $($rest:tt)*) => {
        const _: fn() = || { let it = $crate::api::any::<$($name)::+>(); $(let _: $type = it.$field;)* };
        api!($($rest)*);
    };
    (struct $($name:ident)::+ { $($field:tt: $type:ty),* $(,)? } $($rest:tt)*) => {
        const _: fn() = || { let _ = $($name)::+ { $($field: $crate::api::any::<$type>()),* }; };
        api!($($rest)*);
    };
    (enum $($name:ident)::+ {
        $($variant:ident $(($($type:ty),*))? $({ $($field:ident: $of:ty),* })?,)* ..
    } $($rest:tt)*) => {
        const _: fn() = || {
            use $($name)::+ as It;
            $(let _ = It::$variant $(($($crate::api::any::<$type>()),*))? $({ $($field: $crate::api::any::<$of>()),* })?;)*
        };
        api!($($rest)*);
    };
    (enum $($name:ident)::+ {
        $($variant:ident $(($($types:tt)*))? $({ $($fields:tt)* })?),* $(,)?
    } $($rest:tt)*) => {
        const _: fn() = || {
            use $($name)::+ as It;
            match $crate::api::any::<It>() { $(It::$variant { .. } => {})* }
        };
        api!(enum $($name)::+ { $($variant $(($($types)*))? $({ $($fields)* })?,)* .. } $($rest)*);
    };
}

/// The methods that a trait requires, inside an `impl`.
macro_rules! methods {
    ($(fn $name:ident(&self $(, $argument:ty)*) -> $result:ty;)*) => {
        $(fn $name(&self $(, _: $argument)*) -> $result { $crate::api::any() })*
    };
}
