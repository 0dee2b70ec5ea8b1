// The few Unity names that World360Sky uses, and a player that presses Play and Stop three times.
using System;
using System.Reflection;
using System.Threading;

namespace UnityEngine
{
    public class Object
    {
        public static int Alive;
        public static void Destroy(Object thing) { Alive--; }
    }

    public class MonoBehaviour : Object { }
    public class Shader : Object { }
    public enum TextureFormat { RGB24 }
    public enum TextureWrapMode { Repeat, Clamp }
    public class TooltipAttribute : Attribute { public TooltipAttribute(string text) { } }
    public class RangeAttribute : Attribute { public RangeAttribute(float low, float high) { } }
    public static class Resources { public static T Load<T>(string name) where T : new() { return new T(); } }
    public static class RenderSettings { public static Material skybox; }
    public static class Time { public static float unscaledTime; }
    public static class Debug { public static void Log(object text) { Console.Error.WriteLine(text); } }
    public static class JsonUtility { public static T FromJson<T>(string text) where T : new() { return new T(); } }

    public class Material : Object
    {
        public Texture2D mainTexture;
        public Material(Shader shader) { Alive++; }
    }

    public class Texture2D : Object
    {
        public TextureWrapMode wrapModeU, wrapModeV;
        public byte[] Loaded;
        public Texture2D(int width, int height, TextureFormat format, bool mipChain) { Alive++; }
        public bool LoadImage(byte[] data) { Loaded = data; return true; }
    }

    static class Player
    {
        const BindingFlags Private = BindingFlags.Instance | BindingFlags.NonPublic;

        static void Call(object target, string name) { target.GetType().GetMethod(name, Private).Invoke(target, null); }
        static object Field(object target, string name) { return target.GetType().GetField(name, Private).GetValue(target); }

        static void Main(string[] arguments)
        {
            var sky = new World360.World360Sky { port = int.Parse(arguments[0]) };
            for (int play = 0; play < 3; play++)
            {
                Call(sky, "OnEnable");
                for (; sky.Frame == null; Time.unscaledTime += 0.01f, Thread.Sleep(10)) Call(sky, "Update");
                int bytes = RenderSettings.skybox.mainTexture.Loaded.Length;
                var thread = (Thread)Field(Field(sky, "client"), "thread");
                Call(sky, "OnDisable");
                Console.WriteLine($"{bytes} bytes, thread {thread.IsAlive}, objects {Object.Alive}, sky {RenderSettings.skybox != null}");
            }
        }
    }
}
