// Cases for self_test.py to select and to leave out. They are listed, and never run.
#include "support/catch.h"

TEST_CASE("tagged", "[red]") {}
TEST_CASE("untagged") {}
TEST_CASE("hidden", "[.]") {}
