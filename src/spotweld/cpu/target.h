#pragma once

namespace spotweld {

class Target;

/// The processor that this process runs on.
Target& cpu_target();

}  // namespace spotweld
