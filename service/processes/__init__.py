"""The one way to run a function in a helper process. `helper.HelperProcess` is the interface."""
