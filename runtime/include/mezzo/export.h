#pragma once

#define MEZZO_API __attribute__((visibility("default")))
