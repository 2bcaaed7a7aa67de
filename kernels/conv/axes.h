// Every convolution has three axes. Those that a 1-D or 2-D one lacks come first, and have size 1.
#pragma once

enum { DEPTH, HEIGHT, WIDTH, CONV_AXES };
