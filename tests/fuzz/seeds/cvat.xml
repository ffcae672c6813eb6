<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <image id="0" name="a.png" subset="Train" width="40" height="30">
    <box label="nut" xtl="2.5" ytl="3" xbr="20" ybr="14" rotation="30.0"><attribute name="a">b</attribute></box>
    <polygon label="écrou" points="1.5,2;30,4;12,22.5"/>
    <ellipse label="bolt" cx="20" cy="15" rx="8" ry="4"/>
    <mask label="nut" left="3" top="4" width="9" height="8" rle="0, 72"/>
    <points label="nut" points="1,1"/>
    <tag label="day"/>
  </image>
  <image id="1" name="b.png" subset="Validation" width="40" height="30">
    <box label="bolt" xtl="4" ytl="5" xbr="22" ybr="25"/>
  </image>
</annotations>
