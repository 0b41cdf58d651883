"""`check`: whether an application is protected, and whether its threads will resume."""
