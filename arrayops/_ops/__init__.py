"""The ops, by family. Each is a formula, a derivative rule, a bound and a public function."""
